"""`where`: the rows that a mask or an expression selects."""

import ast
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.messages import find, matches
from nearfit._runtime.types import Bools
from nearfit.table.arguments import aligned
from nearfit.table.frame import Frame, as_pandas
from nearfit.table.kinds import kind_of_text, typed_kind
from nearfit.table.parser import CellError, Parser
from nearfit.table.text import TRUTHS, tidy, without_zones
from nearfit.table.values import Spelling, as_times
from nearfit.workbench.roles import index_levels, with_levels

_TOKENS = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|`([^`]*)`|([&|])""")


def selected(table: pd.DataFrame, where: Any, parser: Parser, inputs: Frame) -> Bools:
    """Return the rows that a mask or an expression selects.

    An expression in the `inputs` keeps a row that has none: a lab result goes with its inputs' row.
    """
    if where is None:
        return np.ones(len(table), bool)
    is_spared = np.zeros(len(table), bool)
    if isinstance(where, str):
        table = with_levels(table, index_levels(table))
        tags = [j for j, kind in enumerate(inputs.kinds) if kind != "date"]
        names = [inputs.display_names[j] for j in tags]
        is_blank = inputs.select(tags).is_blank if tags else is_spared
        if is_blank.all():
            table = table.assign(**{n: np.nan for n in names if not matches(list(table), n)})
        rows, named = _evaluated(table, where, parser)
        is_spared = is_blank & any(matches(named, name) for name in names)
    else:
        rows = aligned(as_pandas(where), table.index, "where")
    if np.shape(rows) != (len(table),) or pd.Series(rows).convert_dtypes().dtype.kind != "b":
        raise ValueError('`where=` must be true or false for each row, as "load > 5" is.')
    return pd.Series(rows).to_numpy(bool, na_value=False) | is_spared


def _evaluated(table: pd.DataFrame, expression: str, parser: Parser) -> tuple[Any, list[str]]:
    # Its value, and the columns that it names.
    try:
        condition = _Condition(table, parser)
        text = ast.unparse(condition.visit(condition.parsed(expression)))
        variables = pd.DataFrame(condition.columns, pd.RangeIndex(len(table))).set_axis(table.index)
        rows = variables.eval(text, engine="python", resolvers=[condition.literals])
        return rows, condition.named
    except CellError:
        raise
    except Exception as error:  # Whatever the user's expression raises.
        example = 'such as "load > 5 and `oil temp` < 90"'
        reason = str(error).rstrip(".")
        raise ValueError(
            f"`where=` takes a condition, {example}; this one fails: {reason}."
        ) from None


class _Condition(ast.NodeTransformer):
    """Rewrites an expression so that each column, and the text it is compared with, are read alike.

    Beside text, a column is its own text, unless it holds dates or durations: then both are times.
    A date with no offset is on the column's own clocks.
    """

    def __init__(self, table: pd.DataFrame, parser: Parser) -> None:
        self.table = table
        self.names = list(table.columns)
        self.parser = replace(parser, numbers={})
        self.quoted: dict[str, str] = {}
        self.named: list[str] = []
        self.columns: dict[str, Any] = {}
        self.literals: dict[str, Any] = {}

    def parsed(self, expression: str) -> ast.AST:
        def plain(token: re.Match[str]) -> str:
            if token[2] is not None:
                self.quoted[name := f"_quoted{len(self.quoted)}"] = token[2]
                return name
            return token[1] or {"&": " and ", "|": " or "}[token[3]]  # As pandas ranks them.

        return ast.parse(_TOKENS.sub(plain, expression).strip(), mode="eval")

    def visit_Name(self, node: ast.Name) -> ast.AST:
        j = self._place(node)
        return node if j is None else self._variable(self._typed(j))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "str" and (j := self._place(node.value)) is not None:
            return ast.Attribute(self._variable(self._text(j)), "str")
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        node.left, *node.comparators = self._compared([node.left, *node.comparators])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("isin", "between"):
            node.func.value, *node.args[:2] = self._compared([node.func.value, *node.args[:2]])
        elif isinstance(node.func, ast.Name):  # A function, even if a column has its name.
            node.args = [self.visit(argument) for argument in node.args]
        else:
            self.generic_visit(node)
        return node

    def _place(self, node: ast.AST) -> int | None:
        if not isinstance(node, ast.Name):
            return None
        name = self.quoted.get(node.id, node.id)
        is_column = node.id in self.quoted or matches(self.names, name)
        self.named += [name] * bool(is_column)
        return find(self.names, name) if is_column else None

    def _variable(self, values: Any) -> ast.Name:
        self.columns[name := f"_column{len(self.columns)}"] = pd.Series(values).array
        return ast.Name(name)

    def _text(self, j: int, blank: str | None = None) -> pd.Series:
        text = self.table.iloc[:, j].astype("string").str.strip().fillna("").astype(object)
        return text.where(text != "", blank)

    def _typed(self, j: int) -> Any:
        cells = self.table.iloc[:, j]
        values = self.parser.read(self.table, j)
        if values.kind == "category":
            return cells if typed_kind(cells) else self._text(j)
        if values.kind == "date":
            return self._dates(j, in_utc=False)
        if values.kind == "duration":
            return as_times(values.numbers, values.kind)
        if np.isnan(values.numbers).any():
            is_truth = tidy(cells[~np.isnan(values.numbers)][:1]).str.lower().isin(TRUTHS).any()
            return pd.array(values.numbers, "Float64") > 0 if is_truth else values.numbers
        if cells.dtype.kind in "biuf":
            return cells.to_numpy()
        if tidy(cells[:1]).str.lower().isin(TRUTHS).any():
            return values.numbers > 0
        is_whole = tidy(cells).str.fullmatch("-?[0-9]{1,19}").all()  # Long ones are beyond a float.
        return pd.to_numeric(tidy(cells).astype(object)) if is_whole else values.numbers

    def _dates(self, j: int, in_utc: bool) -> Any:
        cells = self.table.iloc[:, j]
        if not in_utc and typed_kind(cells) != "number":
            cells = without_zones(tidy(cells))
        return as_times(self.parser.read(cells.to_frame(), 0, "date").numbers, "date")

    def _compared(self, operands: list[ast.expr]) -> list[Any]:
        j = next((j for j in map(self._place, operands) if j is not None), None)
        texts = [text for node in operands for text in _items(node) if isinstance(text, str)]
        if j is None or not texts:
            return [self.visit(node) for node in operands]
        tidied = tidy(pd.Series(texts, dtype=object))
        kind = self._kind(j, tidied)
        if kind == "date":
            column = self._dates(j, in_utc=not without_zones(tidied).equals(tidied))
        elif kind == "category" and typed_kind(self.table.iloc[:, j]) is None:
            column = self._text(j, "" if "" in texts else None)
        else:
            column = self._typed(j)
        meanings = (
            {}
            if kind == "category"
            else dict(zip(texts, self._read_like(j, tidied, kind), strict=True))
        )

        def rewritten(node: ast.expr) -> Any:
            if self._place(node) == j:
                return self._variable(column)
            if not meanings or not (items := _items(node)):
                return self.visit(node)
            values = [meanings.get(item, item) for item in items]
            name = f"_literal{len(self.literals)}"
            self.literals[name] = values[0] if isinstance(node, ast.Constant) else values
            return ast.Name(name)

        return [rewritten(node) for node in operands]

    def _kind(self, j: int, texts: pd.Series) -> str:
        # As which a column meets text.
        cells = self.table.iloc[:, j]
        typed = typed_kind(cells)
        kind = typed or kind_of_text(cells, tidy(cells))
        if kind == "number" and kind_of_text(texts, texts) == "date":  # As Unix times do.
            return "date"
        return typed or (kind if kind != "number" and texts.notna().all() else "category")

    def _read_like(self, j: int, texts: pd.Series, kind: str) -> list[Any]:
        habit = self.parser.spellings.get(self.names[j], Spelling())
        if kind == "date":
            texts = texts.str.replace("^([0-9]{4})$", r"\1-01-01", regex=True)
        try:
            values = Parser(day_first=self.parser.day_first).read(texts.to_frame(), 0, kind, habit)
        except CellError as error:
            raise ValueError(f"{error.value!r} {error.problem}") from None
        return list(
            values.numbers if kind == "number" else pd.Series(as_times(values.numbers, kind))
        )


def _items(node: ast.expr) -> list[Any]:
    # The values of a constant, or of a list of constants.
    nodes = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    constants = [item.value for item in nodes if isinstance(item, ast.Constant)]
    return constants if len(constants) == len(nodes) else []
