"""What the tests of the command line share."""

import io
import sys
from collections import namedtuple

import numpy as np
import pandas as pd

from nearfit.cli.inputs import Source
from nearfit.workbench.reading import read_dataset
from nearfit.workbench.roles import Roles

Result = namedtuple("Result", "status out err")
NEARFIT = [sys.executable, "-m", "nearfit"]


def plant(n, seed):
    rng = np.random.default_rng(seed)
    load, line = rng.uniform(0, 3, n).round(3), rng.choice(["A", "B", "C"], n)
    heat = np.sin(2 * load) + 2 * (line == "B") + rng.normal(0, 0.1, n)
    return pd.DataFrame(
        {"id": np.arange(n) + 700, "Load": load, "line": line, "heat": heat.round(3)}
    )


def read(path, **options):
    """Return a file's rows as the commands read them."""
    file = Source(str(path), **options)
    cells = file.training_table(Roles(), lambda _: None)
    with cells.placing_errors():
        return read_dataset(cells.frame, Roles(), file.parser)


def table(result, **options):
    assert result.status in (0, 1), result.err
    return pd.read_csv(io.StringIO(result.out), **options)
