"""The parts of a self-contained page. Every text is escaped here, and nowhere else."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.figure import Figure

from nearfit.report.style import save_figure

_CSS = """
body { font: 16px/1.5 system-ui, sans-serif; color: #22262b; background: #fff;
       max-width: 66rem; margin: 0 auto; padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25 }
h2 { font-size: 1.15rem; margin: 2rem 0 .3rem; padding-top: 1rem; border-top: 1px solid #dde1e6 }
p, ul { max-width: 46rem; margin: .4rem 0 }
.verdict { font-size: 1.2rem; padding: .6rem 1rem; margin: 1rem 0; background: #f3f5f7 }
img { max-width: 100%; height: auto }
.grid { display: grid; gap: 1rem;
        grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)) }
.scroll { overflow-x: auto; margin: .6rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92rem }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #e9ecef }
th { overflow-wrap: normal; vertical-align: bottom }
td { white-space: nowrap }
@media (max-width: 30rem) { table { font-size: .8rem } th, td { padding: .25rem .3rem } }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
"""


class Page:
    """A page under construction."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.parts = [f"<h1>{escape(title)}</h1>"]

    def section(self, heading: str, text: str = "") -> None:
        self.parts.append(f"<h2>{escape(heading)}</h2>")
        self.paragraph(text)

    def verdict(self, text: str) -> None:
        self.parts.append(f'<p class="verdict">{escape(text)}</p>')

    def paragraph(self, text: str) -> None:
        if text:
            self.parts.append(f"<p>{escape(text)}</p>")

    def bullets(self, items: Sequence[str]) -> None:
        if items:
            self.parts.append(f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        def line(tag: str, cells: Sequence[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "\n".join([line("th", header), *(line("td", row) for row in rows)])
        self.parts.append(f'<div class="scroll"><table>{body}</table></div>')

    def picture(self, figure: Figure, description: str) -> None:
        self.parts.append(f"<div>{_image(figure, description)}</div>")

    def pictures(self, figures: Iterable[tuple[Figure, str]]) -> None:
        """Add small pictures, side by side where there is room."""
        self.parts.append(f'<div class="grid">{"".join(_image(*pair) for pair in figures)}</div>')

    def __str__(self) -> str:
        policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
            f"<title>{escape(self.title)}</title><style>{_CSS}</style></head>\n<body>\n"
            + "\n".join(self.parts)
            + "\n</body></html>\n"
        )


def _image(figure: Figure, description: str) -> str:
    buffer = io.BytesIO()
    save_figure(figure, buffer, ".png")
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    width = round(100 * figure.get_figwidth())
    return f'<img alt="{escape(description)}" width="{width}" src="{source}">'
