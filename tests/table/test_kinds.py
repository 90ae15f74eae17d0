"""What a column of text holds."""

import pandas as pd
import pytest

from nearfit.table.kinds import kind_of_text
from nearfit.table.text import tidy


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([str(8944 * 10**16 + k) for k in range(30)], "category"),
        (["5 mg", "10 mg", "20 mg"] * 10, "number"),
        ([f"{k} {'kg' if k % 3 else 'lb'}" for k in range(30)], "number"),
        (["101", "102", "103", "104", "105", "lobby", "attic", "cellar", "yard"], "category"),
    ],
    ids=["serial numbers", "a few doses", "two units, to be refused", "rooms"],
)
def test_kinds(cells, kind):
    cells = pd.Series(cells)
    assert kind_of_text(cells, tidy(cells)) == kind
