"""Arguments and options that several commands share."""

import re
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer
from typer import Argument, Option


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


def share(value: float) -> float:
    """Check an option that must lie between 0 and 1."""
    if not 0 < value < 1:
        raise typer.BadParameter("it must lie between 0 and 1, such as 0.95.")
    return value


def _column(flag: str, description: str) -> Any:
    return Option(flag, metavar="COL", help=description)


File = Annotated[
    str, Argument(metavar="FILE", help="CSV, TSV, xlsx or Parquet; .gz too. - is standard input.")
]
Model = Annotated[str, Argument(metavar="MODEL", help="A file that `nearfit fit` saved.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster; see docs/scale.md.")
]
Target = Annotated[
    list[str] | None,
    _column("--y", "The target; in fit, none only monitors. Default: the last column."),
]
Time = Annotated[
    str, _column("--time", "The time column; or row (file order), none, or auto (a sorted date).")
]
Missing = Annotated[
    list[str] | None,
    Option(
        metavar="TOKEN",
        help="Read this as a gap, such as -200; repeatable. With none, no other number is.",
    ),
]
Where = Annotated[
    str | None, Option(metavar="EXPR", help='Use only these rows, such as "speed > 3".')
]
Predictors = Annotated[
    list[str] | None, _column("--x", "A predictor; repeatable. Default: the rest.")
]
Ignored = Annotated[
    list[str] | None,
    Option("--ignore", "--drop", metavar="COL", help="Leave this column out; repeatable."),
]
Pivot = Annotated[
    str | None, _column("--pivot", "The file is long: each label of this column becomes a column.")
]
Categories = Annotated[list[str] | None, _column("--category", "Read as labels; repeatable.")]
By = Annotated[
    list[str] | None, _column("--by", "Fit each of this column's groups on its own; repeatable.")
]
Group = Annotated[
    str | None, _column("--group", "Hold out rows that share this column's value together.")
]
Weight = Annotated[str | None, _column("--weight", "The rows' weights.")]
Level = Annotated[float, Option(callback=share, help="The share that intervals should cover.")]
FlagLevel = Annotated[
    float,
    Option(
        callback=share,
        help="The chance that a healthy file, or 1,000 rows of a record, get no flag.",
    ),
]
Threshold = Annotated[
    float | None, Option(metavar="P", min=0, max=1, help="Instead, flag each p-value under P.")
]
Reading = Annotated[
    list[str] | None, _column("--y", "The target's column, if this file names it otherwise.")
]
Muted = Annotated[
    list[str] | None, _column("--ignore", "Raise no alarm for this column; repeatable.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Set an estimator parameter; repeatable."),
]
Output = Annotated[
    str | None,
    Option(
        "--output", "-o", metavar="FILE", help="Write the table here: .csv, .tsv, .xlsx, .parquet."
    ),
]
Plot = Annotated[str | None, Option(metavar="FILE", help="Draw a picture: .png, .svg or .pdf.")]
Report = Annotated[str | None, Option(metavar="FILE.html", help="Write a self-contained page.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding, if not UTF-8.")]
Decimal = Annotated[DecimalMark | None, Option(help="The decimal mark, if it is ambiguous.")]
Header = Annotated[
    int | None, Option(metavar="ROW", min=0, help="The row of the column names; 0 for none.")
]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read dates like 01/02/2031.")
]


def one_target(names: list[str] | None) -> str | None:
    """Return the value of --y, which must not be repeated."""
    if names and len(set(names)) > 1:
        raise ValueError("--y names one target. Run the command once for each.")
    return names[0] if names else None


def as_flags(message: str) -> str:
    """Rewrite the library's `y=` as --y, and `time="none"` as --time none."""
    return re.sub(
        r'`(\w+)="?([^`"]*)"?`', lambda match: f"--{match[1]} {match[2]}".strip(), message
    )


def printable(text: str) -> str:
    """Return the text with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in text)


def note(message: str) -> None:
    """Print one line on standard error."""
    print(f"nearfit: {printable(' '.join(as_flags(message).split()))}", file=sys.stderr)
