"""Which tag is to blame: the one whose correction best explains the row (Dunia et al. 1996)."""

from collections.abc import Callable

import numpy as np

from nearfit._runtime.jit import kernel
from nearfit._runtime.types import Bools, Floats, Ints

_CANDIDATES = 8  # The strongest tags of a row are tried. More cost time in proportion.

# Takes some rows and a tag of each, or two, and gives those their expected values. Returns whether
# each row is then healthy, and each tag's strength.
Corrector = Callable[..., tuple[Bools, Floats]]


def suspects(
    strengths: Floats, threshold: float, rows: Ints, corrected: Corrector
) -> tuple[Floats, Ints]:
    """Return the strengths of the tags that could be a row's cause, with 0 for the others.

    In `rows`, a correction is tried. Where it takes two, also return both; otherwise -1.
    """
    strengths = np.maximum(strengths, 1e-9)
    is_near = strengths >= strengths.max(axis=1, keepdims=True) / 2
    could_be = is_near | (strengths > threshold)
    pairs = np.full((len(strengths), 2), -1)
    if not rows.size:
        return strengths * could_be, pairs
    ranked = np.argsort(-strengths[rows], axis=1, kind="stable")[:, :_CANDIDATES]
    trials = [corrected(rows, tags) for tags in ranked.T]
    explains = np.zeros((rows.size, strengths.shape[1]), bool)
    for tags, (is_healthy, _) in zip(ranked.T, trials, strict=True):
        explains[np.arange(rows.size), tags] = is_healthy
    is_explained = explains.any(axis=1)
    could_be[rows[is_explained]] = explains[is_explained]

    both = np.column_stack([ranked[:, 0], trials[0][1].argmax(axis=1)])[~is_explained]
    if (rows := rows[~is_explained]).size:
        is_healthy = corrected(rows, *both.T)[0]
        rows = rows[is_healthy]
        pairs[rows] = both[is_healthy]
        could_be[rows] = False
        could_be[rows[:, None], pairs[rows]] = True
    return strengths * could_be, pairs


@kernel
def keep_to_one(could_be: Floats, patience: Floats, state: Floats, out: Ints) -> None:
    """Name the strongest suspect of each row, unless the row before's cause could still be it.

    That cause also stays for a row's `patience`, in rows since it last could be; -1 for none.
    """
    CAUSE, DOUBTED = 0, 1
    last = int(state[CAUSE])
    for i in range(out.size):
        state[DOUBTED] = 0 if could_be[i, last] > 0 else state[DOUBTED] + 1
        if state[DOUBTED] > patience[i]:
            state[DOUBTED] = 0
            for j in range(could_be.shape[1]):
                if could_be[i, j] > could_be[i, last]:
                    last = j
        out[i] = last
    state[CAUSE] = last
