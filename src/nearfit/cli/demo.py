"""`nearfit demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="Where the pictures go.")
    ] = Path("nearfit-demo"),
) -> None:
    """Smooth the bundled CO2 record and draw how the methods work."""
    from nearfit._runtime.atomic import replacing
    from nearfit.report import lessons
    from nearfit.report.style import save_figure, styled

    output.mkdir(parents=True, exist_ok=True)
    pictures = {
        "co2.png": lessons.co2_record,
        "underfit-overfit.png": lessons.underfit_and_overfit,
        "local-weights.png": lessons.local_weights,
        "piecewise.png": lessons.piecewise_beside_single,
    }
    for name, draw in pictures.items():
        with styled(), replacing(output / name) as path:
            save_figure(draw(), path)
        print(output / name)
