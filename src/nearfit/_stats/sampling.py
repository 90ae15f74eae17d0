"""Systematic samples of rows, and the sizes that suffice for an estimate."""

import numpy as np

from nearfit._runtime.types import Ints

# Work that only estimates something takes one of two samples. Larger ones cost time in proportion.
SMALL_SAMPLE = 2000  # Gives a mean to 2% of its sd: enough to choose between settings.
LARGE_SAMPLE = 20_000  # Has 200 rows in a 1% tail: enough for quantiles and fine structure.
MIN_GUESS = 20  # With fewer values, nothing is guessed of their kind: a pattern may be chance.
MIN_SAMPLE = 30  # Gives an sd to 13%. With fewer rows, no shape is estimated.
# A search that tries each feature in turn tries the most promising ones. More cost time in
# proportion, and find more by chance.
FEATURES_SEARCHED = 12


def sample_rows(n: int, size: int, seed: int = 0) -> Ints:
    """Pick up to `size` rows, in order: one from each equal stretch, at a random place in it."""
    if n <= size:
        return np.arange(n)
    edges = np.arange(size + 1) * n // size
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])
