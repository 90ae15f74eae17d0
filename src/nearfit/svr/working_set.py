"""The compiled steps of the decomposition solver: choose a working set, and run SMO on it.

Row i has two variables: z[0, i] = a_i in [0, C_i], and z[1, i] = -a*_i in [-C_i, 0]. Those in one
group keep a constant sum. With g = -gradient of the objective, a group's KKT violation is

    max(g over those that can rise) - min(g over those that can fall).

A step of SMO (Platt 1998) raises z_i and lowers z_j by (g_i - g_j) / (H_ii + H_jj - 2 H_ij), within
the bounds. i has the largest g, and j gains most, to second order (Fan, Chen and Lin 2005).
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

_MIN_CURVATURE = 1e-6  # Of a pair, relative to its diagonal entries: about 8 float32 epsilons.


@helper
def _heap_replace(scores: Floats, candidates: Ints, score: float, variable: int) -> None:
    # Replaces the smallest entry of a min-heap.
    at = 0
    while 2 * at + 1 < scores.size:
        child = 2 * at + 1
        child += child + 1 < scores.size and scores[child + 1] < scores[child]
        if scores[child] >= score:
            break
        scores[at] = scores[child]
        candidates[at] = candidates[child]
        at = child
    scores[at] = score
    candidates[at] = variable


@kernel
def _set_descent_rates(
    z: Floats, bounds: Floats, residuals: Floats, tubes: Floats, groups: int, rates: Floats
) -> None:
    # rates[side, direction]: how fast the objective falls as a variable moves so; -inf at a bound.
    for side in range(2):
        for direction in range(2):
            outward = side == direction
            sign = 1.0 - 2.0 * direction
            out = rates[side, direction]
            values = z[side]
            twins = z[1 - side]
            shift = sign * (2 * side - 1)
            for i in range(bounds.size):
                # In one group, a variable need not leave zero while its twin can move instead.
                free = (abs(values[i]) < bounds[i]) & ((groups == 2) | (twins[i] == 0))
                can_move = (outward & free) | ((not outward) & (values[i] != 0))
                out[i] = sign * residuals[i] + shift * tubes[i] if can_move else -np.inf
            for i in range(bounds.size, out.size):
                out[i] = -np.inf


@kernel
def _select_steepest(
    rates: Floats,
    rows: int,
    in_working_set: Ints,
    scores: Floats,
    candidates: Ints,
    extremes: Floats,
) -> None:
    for side in range(2):
        group = min(side, scores.shape[0] - 1)
        for direction in range(2):
            rate = rates[side, direction]
            heap = scores[group, direction]
            heap_variables = candidates[group, direction]
            best = full(rate, extremes[group, direction])
            for first in range(0, rows, LANES):
                best = maximum(load(rate, first), best)
                if count_up_to(load(rate, first), heap[0]) < LANES:
                    for i in range(first, first + LANES):
                        if rate[i] > heap[0] and not in_working_set[side * rows + i]:
                            _heap_replace(heap, heap_variables, rate[i], side * rows + i)
            extremes[group, direction] = largest(best)


def find_violators(
    z: Floats,
    bounds: Floats,
    residuals: Floats,
    tubes: Floats,
    in_working_set: Ints,
    scores: Floats,
    candidates: Ints,
    extremes: Floats,
) -> None:
    """Find each group's steepest variables outside the working set, to rise and to fall.

    candidates[group, direction] gets variable numbers, side * rows + row, or -1. Over all of its
    variables, extremes[group] gets the largest g that can rise and minus the least that can fall.
    """
    rates = np.empty((2, 2, padded(bounds.size)))
    scores[:] = -np.inf
    candidates[:] = -1
    extremes[:] = -np.inf
    _set_descent_rates(z, bounds, residuals, tubes, len(scores), rates)
    _select_steepest(rates, bounds.size, in_working_set, scores, candidates, extremes)


@kernel
def select_violators(
    scores: Floats,
    candidates: Ints,
    extremes: Floats,
    in_working_set: Ints,
    entering: Ints,
    counts: Ints,
) -> None:
    """List in entering[group] the candidates that are part of a violating pair; mark them."""
    for group in range(scores.shape[0]):
        counts[group] = 0
        for direction in range(2):
            for k in range(scores.shape[2]):
                variable = candidates[group, direction, k]
                violates = scores[group, direction, k] + extremes[group, 1 - direction] > 0
                if variable >= 0 and violates and not in_working_set[variable]:
                    in_working_set[variable] = 1
                    entering[group, counts[group]] = variable
                    counts[group] += 1


@inline
def _set_bound_masks(state: Reals, k: int, value: float, low: float, high: float) -> None:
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
    max_steps: int,
    state: Reals,
    change: Floats,
) -> int:
    """Optimise the `variables` (-1 pads) in place, two at a time; return the number of steps.

    Each group holds an equal run of them. `change` gets each one's movement.
    """
    q = variables.size
    rows = bounds.size
    group_size = q // groups
    # state: 0 g, 1 and 2 infinite where a bound stops a rise or a fall, 3 the diagonal, 4 k.
    for k in range(q):
        state[0, k] = 0.0
        state[1, k] = -np.inf
        state[2, k] = np.inf
        state[3, k] = hessian[k, k]
        state[4, k] = k
        change[k] = 0.0
        if variables[k] >= 0:
            side, i = divmod(variables[k], rows)
            middle = (extremes[k // group_size, 0] - extremes[k // group_size, 1]) / 2
            middle = middle if abs(middle) < np.inf else 0.0  # Centred, to spare float32's digits.
            state[0, k] = residuals[i] + (2 * side - 1) * tubes[i] - middle
            _set_bound_masks(state, k, z[side, i], -side * bounds[i], (1 - side) * bounds[i])
            change[k] = -z[side, i]
    i = j = steps = 0
    step = 0.0
    while True:
        # Apply the last step, and find the group with the largest violation and its largest g.
        violation = -np.inf
        g_max = 0.0
        first = 0
        rising = 0
        for start in range(0, q, group_size):
            top = full(state, -np.inf)
            argmax = full(state, 0.0)
            bottom = full(state, np.inf)
            for k in range(start, start + group_size, lanes(state)):
                g = load(state, k) - step * (load(hessian, i * q + k) - load(hessian, j * q + k))
                store(state, k, g)
                up = g + load(state, q + k)
                argmax = if_less(top, up, load(state, 4 * q + k), argmax)
                top = maximum(up, top)
                bottom = minimum(g + load(state, 2 * q + k), bottom)
            best = largest(top)
            if best - smallest(bottom) > violation:
                violation = best - smallest(bottom)
                g_max = best
                first = start
                rising = int(largest(if_less(top, best, 0.0, argmax)))
        if not violation > tolerance or steps == max_steps:
            break
        # Its partner is the one whose exact line search gains most: difference^2 / curvature.
        i = rising
        top = argmax = full(state, 0.0)
        for k in range(first, first + group_size, lanes(state)):
            difference = maximum(g_max - (load(state, k) + load(state, 2 * q + k)), 0.0)
            diagonals = load(state, 3 * q + k) + state[3, i]
            curvature = maximum(
                diagonals - 2.0 * load(hessian, i * q + k), _MIN_CURVATURE * diagonals + 1e-30
            )
            gain = difference * difference / curvature
            argmax = if_less(top, gain, load(state, 4 * q + k), argmax)
            top = maximum(gain, top)
        if not largest(top) > 0:
            break
        j = int(largest(if_less(top, largest(top), 0.0, argmax)))
        side_i = int(variables[i] >= rows)
        side_j = int(variables[j] >= rows)
        row_i = variables[i] - side_i * rows
        row_j = variables[j] - side_j * rows
        high = (1 - side_i) * bounds[row_i]
        low = -side_j * bounds[row_j]
        room_i = high - z[side_i, row_i]
        room_j = z[side_j, row_j] - low
        pair_curvature = np.float64(state[3, i]) + state[3, j] - 2.0 * hessian[i, j]
        step = min(room_i, room_j, (g_max - state[0, j]) / max(pair_curvature, 1e-300))
        z[side_i, row_i] = high if step >= room_i * (1 - 1e-14) else z[side_i, row_i] + step
        z[side_j, row_j] = low if step >= room_j * (1 - 1e-14) else z[side_j, row_j] - step
        _set_bound_masks(state, i, z[side_i, row_i], high - bounds[row_i], high)
        _set_bound_masks(state, j, z[side_j, row_j], low, low + bounds[row_j])
        steps += 1
    for k in range(q):
        if variables[k] >= 0:
            change[k] += z[variables[k] // rows, variables[k] % rows]
    return steps
