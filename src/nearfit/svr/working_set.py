"""The compiled steps of the decomposition solver: choose a working set, and run SMO on it.

Row i has two variables: z[0, i] = a_i in [0, C_i], and z[1, i] = -a*_i in [-C_i, 0]. A variable's
`pull` is minus the objective's derivative. Variables in one group keep a constant sum, so the
solution is optimal when none that can rise pulls harder than one that can fall.
"""

import numpy as np

from nearfit._runtime.jit import helper, inline, kernel
from nearfit._runtime.simd import (
    LANES,
    count_up_to,
    full,
    if_less,
    lanes,
    largest,
    load,
    maximum,
    minimum,
    padded,
    smallest,
    store,
)
from nearfit._runtime.types import Floats, Ints
from nearfit.svr.kernels import Reals

_FLAT = 1e-6  # The least curvature assumed along a pair, relative to its diagonal entries.


@helper
def _offer(keys: Floats, members: Ints, key: float, member: int) -> None:
    # Replaces the smallest entry of a min-heap.
    at = 0
    while 2 * at + 1 < keys.size:
        child = 2 * at + 1
        child += child + 1 < keys.size and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[at] = keys[child]
        members[at] = members[child]
        at = child
    keys[at] = key
    members[at] = member


@kernel
def _set_urges(
    z: Floats, bounds: Floats, residuals: Floats, tubes: Floats, groups: int, urges: Floats
) -> None:
    # urges[side, direction]: how hard each variable pulls that way, or -inf if it cannot go.
    for side in range(2):
        for direction in range(2):
            outward = side == direction
            sign = 1.0 - 2.0 * direction
            out = urges[side, direction]
            own = z[side]
            twin = z[1 - side]
            shift = sign * (2 * side - 1)
            for i in range(bounds.size):
                # In one group, a variable need not leave zero while its twin can move instead.
                free = (abs(own[i]) < bounds[i]) & ((groups == 2) | (twin[i] == 0))
                can_move = (outward & free) | ((not outward) & (own[i] != 0))
                out[i] = sign * residuals[i] + shift * tubes[i] if can_move else -np.inf
            for i in range(bounds.size, out.size):
                out[i] = -np.inf


@kernel
def _keep_strongest(
    urges: Floats, rows: int, taken: Ints, keys: Floats, members: Ints, extremes: Floats
) -> None:
    for side in range(2):
        group = min(side, keys.shape[0] - 1)
        for direction in range(2):
            own = urges[side, direction]
            heap = keys[group, direction]
            names = members[group, direction]
            best = full(own, extremes[group, direction])
            for first in range(0, rows, LANES):
                best = maximum(load(own, first), best)
                if count_up_to(load(own, first), heap[0]) < LANES:
                    for i in range(first, first + LANES):
                        if own[i] > heap[0] and not taken[side * rows + i]:
                            _offer(heap, names, own[i], side * rows + i)
            extremes[group, direction] = largest(best)


def find_violators(
    z: Floats,
    bounds: Floats,
    residuals: Floats,
    tubes: Floats,
    taken: Ints,
    keys: Floats,
    members: Ints,
    extremes: Floats,
) -> None:
    """Find, for each group, the variables outside `taken` that most want to rise and to fall.

    members[group, direction] gets variable numbers, side * rows + row, or -1. Over all variables,
    extremes[group] gets the largest pull that can rise and minus the smallest that can fall.
    """
    urges = np.empty((2, 2, padded(bounds.size)))
    keys[:] = -np.inf
    members[:] = -1
    extremes[:] = -np.inf
    _set_urges(z, bounds, residuals, tubes, len(keys), urges)
    _keep_strongest(urges, bounds.size, taken, keys, members, extremes)


@kernel
def refresh(
    keys: Floats, members: Ints, extremes: Floats, taken: Ints, fresh: Ints, counts: Ints
) -> None:
    """List in fresh[group] the variables found that are part of a violating pair; mark them."""
    for group in range(keys.shape[0]):
        counts[group] = 0
        for direction in range(2):
            for k in range(keys.shape[2]):
                member = members[group, direction, k]
                violates = keys[group, direction, k] + extremes[group, 1 - direction] > 0
                if member >= 0 and violates and not taken[member]:
                    taken[member] = 1
                    fresh[group, counts[group]] = member
                    counts[group] += 1


@inline
def _set_walls(state: Reals, k: int, value: float, low: float, high: float) -> None:
    state[1, k] = 0.0 if value < high else -np.inf
    state[2, k] = 0.0 if value > low else np.inf


@kernel
def run_smo(
    hessian: Reals,
    variables: Ints,
    groups: int,
    z: Floats,
    bounds: Floats,
    residuals: Floats,
    tubes: Floats,
    extremes: Floats,
    tolerance: float,
    most_steps: int,
    state: Reals,
    change: Floats,
) -> int:
    """Optimise the `variables` (-1 pads) in place, two at a time; return the number of steps.

    Each group holds an equal stretch of them. `change` gets each one's movement.
    """
    q = variables.size
    rows = bounds.size
    stretch = q // groups
    # state: 0 pull, 1 and 2 infinite where a wall stops a rise or a fall, 3 the diagonal, 4 k.
    for k in range(q):
        state[0, k] = 0.0
        state[1, k] = -np.inf
        state[2, k] = np.inf
        state[3, k] = hessian[k, k]
        state[4, k] = k
        change[k] = 0.0
        if variables[k] >= 0:
            side, i = divmod(variables[k], rows)
            middle = (extremes[k // stretch, 0] - extremes[k // stretch, 1]) / 2
            middle = middle if abs(middle) < np.inf else 0.0  # Centred, to spare float32's digits.
            state[0, k] = residuals[i] + (2 * side - 1) * tubes[i] - middle
            _set_walls(state, k, z[side, i], -side * bounds[i], (1 - side) * bounds[i])
            change[k] = -z[side, i]
    i = j = steps = 0
    step = 0.0
    while True:
        # Apply the last step, and find the group with the widest gap and its hardest pull.
        gap = -np.inf
        pull = 0.0
        first = 0
        rising = 0
        for start in range(0, q, stretch):
            top = full(state, -np.inf)
            where = full(state, 0.0)
            bottom = full(state, np.inf)
            for k in range(start, start + stretch, lanes(state)):
                pulls = load(state, k) - step * (
                    load(hessian, i * q + k) - load(hessian, j * q + k)
                )
                store(state, k, pulls)
                up = pulls + load(state, q + k)
                where = if_less(top, up, load(state, 4 * q + k), where)
                top = maximum(up, top)
                bottom = minimum(pulls + load(state, 2 * q + k), bottom)
            best = largest(top)
            if best - smallest(bottom) > gap:
                gap = best - smallest(bottom)
                pull = best
                first = start
                rising = int(largest(if_less(top, best, 0.0, where)))
        if not gap > tolerance or steps == most_steps:
            break
        # Its partner is the one whose exact line search gains most: difference^2 / curvature.
        i = rising
        top = where = full(state, 0.0)
        for k in range(first, first + stretch, lanes(state)):
            difference = maximum(pull - (load(state, k) + load(state, 2 * q + k)), 0.0)
            ends = load(state, 3 * q + k) + state[3, i]
            curvature = maximum(ends - 2.0 * load(hessian, i * q + k), _FLAT * ends + 1e-30)
            gain = difference * difference / curvature
            where = if_less(top, gain, load(state, 4 * q + k), where)
            top = maximum(gain, top)
        if not largest(top) > 0:
            break
        j = int(largest(if_less(top, largest(top), 0.0, where)))
        side_i = int(variables[i] >= rows)
        side_j = int(variables[j] >= rows)
        row_i = variables[i] - side_i * rows
        row_j = variables[j] - side_j * rows
        high = (1 - side_i) * bounds[row_i]
        low = -side_j * bounds[row_j]
        room_i = high - z[side_i, row_i]
        room_j = z[side_j, row_j] - low
        bend = np.float64(state[3, i]) + state[3, j] - 2.0 * hessian[i, j]
        step = min(room_i, room_j, (pull - state[0, j]) / max(bend, 1e-300))
        z[side_i, row_i] = high if step >= room_i * (1 - 1e-14) else z[side_i, row_i] + step
        z[side_j, row_j] = low if step >= room_j * (1 - 1e-14) else z[side_j, row_j] - step
        _set_walls(state, i, z[side_i, row_i], high - bounds[row_i], high)
        _set_walls(state, j, z[side_j, row_j], low, low + bounds[row_j])
        steps += 1
    for k in range(q):
        if variables[k] >= 0:
            change[k] += z[variables[k] // rows, variables[k] % rows]
    return steps
