"""Write inputs.json, the seeded data sets that record.R gives to R.

The file is committed, because NumPy does not promise the same random numbers in every version.
"""

import json
from pathlib import Path

import numpy as np

ROWS = 50  # 50 * 0.58 is just under 29 in floating point, which tests R's rounding of a span.
DECIMALS = 4


def smooth(rng):
    x = rng.uniform(0, 10, ROWS)
    return x[:, None], np.sin(x) + 0.2 * x + rng.normal(0, 0.3, ROWS)


def ties(rng):
    """Sixteen values of x at most, evenly spaced, so that distances tie too."""
    x = rng.integers(0, 16, ROWS) / 2
    return x[:, None], 2 * np.cos(x / 2) + rng.normal(0, 0.4, ROWS)


def outliers(rng):
    """The noise grows tenfold along x, and a tenth of the rows are far off."""
    x = rng.uniform(0, 1, ROWS)
    y = 2 * np.sin(5 * x) + rng.normal(0, 0.05 * 10**x)
    y[::10] += rng.choice([-6, 6], y[::10].size)
    return x[:, None], y


def surface(rng):
    """Two predictors of unlike scale and shape, so that normalizing and its trimming matter."""
    u = rng.uniform(-1, 1, ROWS)
    v = rng.gamma(4, 1, ROWS)
    return np.column_stack([u, v]), np.sin(2 * u) + 0.3 * u * v + rng.normal(0, 0.2, ROWS)


def queries(X, rng):
    """Return new points: six within the range of each column, and one just beyond each end."""
    shares = np.vstack([rng.uniform(0, 1, (6, X.shape[1])), np.full((2, X.shape[1]), -0.02)])
    shares[-1] = 1.02
    return X.min(axis=0) + shares * np.ptp(X, axis=0)


def main():
    lines = []
    for seed, make in enumerate([smooth, ties, outliers, surface]):
        rng = np.random.default_rng(seed)
        X, y = make(rng)
        arrays = {"x": X, "y": y, "weights": rng.uniform(0.2, 3, ROWS), "x_new": queries(X, rng)}
        lists = {key: values.round(DECIMALS).tolist() for key, values in arrays.items()}
        lines.append(f'"{make.__name__}": {json.dumps(lists)}')
    Path(__file__).with_name("inputs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
