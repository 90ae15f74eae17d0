"""Test curves with a known truth."""

import numpy as np

# Donoho and Johnstone (1994), table 1.
PLACES = np.array([10, 13, 15, 23, 25, 40, 44, 65, 76, 78, 81]) / 100
STEPS = np.array([4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2])
HEIGHTS = np.array([4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2])
WIDTHS = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000
UNEVEN = ["doppler", "bumps", "heavisine", "blocks"]
NAMES = [*UNEVEN, "sine"]


def shape(name, x):
    offsets = np.subtract.outer(x, PLACES) if name in ("bumps", "blocks") else None
    match name:
        case "doppler":
            return np.sqrt(x - x * x) * np.sin(2.1 * np.pi / (x + 0.05))
        case "bumps":
            return (HEIGHTS / (1 + np.abs(offsets) / WIDTHS) ** 4).sum(axis=1)
        case "heavisine":
            return 4 * np.sin(4 * np.pi * x) - 2 * ((x > 0.3) & (x < 0.72))
        case "blocks":
            return (STEPS * (offsets > 0)).sum(axis=1)
    return np.sin(2 * np.pi * x)


def curve(name, seed, n=2048):
    """Return X, y and the truth, which has sd 7 under noise of sd 1, at random x in [0, 1]."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 1, n))
    truth = shape(name, x)
    truth *= 7 / truth.std()
    return x[:, None], truth + rng.standard_normal(n), truth


def two_regimes(seed, n=200):
    """Return X, y and the truth on [-1, 1]: a busy half, a calm half, and an SNR of 19 dB."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    truth = np.where(x < 0, np.sin(8 * np.pi * x), np.sin(np.pi * x) / 2)
    return x[:, None], truth + truth.std() / 10 ** (19 / 20) * rng.normal(size=n), truth


def skewed_noise(seed, n):
    """Return X, y and the truth: a sine under skewed noise whose sd grows 20-fold along x."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, n)
    truth = np.sin(2 * np.pi * x)
    return x[:, None], truth + 0.05 * 20**x * (rng.gamma(2, size=n) - 2) / np.sqrt(2), truth


def serial_noise(seed, n=1000, rho=0.7, name="sine"):
    """Return X, y and the truth, with sd 7, under AR(1) noise of sd 2 at regular x."""
    rng = np.random.default_rng(seed)
    x, noise = np.linspace(0, 1, n), 2 * rng.normal(size=n)
    for i in range(1, n):
        noise[i] = rho * noise[i - 1] + np.sqrt(1 - rho**2) * noise[i]
    truth = shape(name, x)
    truth *= 7 / truth.std()
    return x[:, None], truth + noise, truth


def mixtures(n, width, seed=0):
    """Return noisy spectra of six substances on drifting baselines, and the first one's amount.

    The first absorbs only around 70% of the way along.
    """
    rng = np.random.default_rng(seed)
    along = np.linspace(0, 1, width)
    centers = np.vstack([[0.7, 0.7, 0.7], rng.uniform(0, 1, (5, 3))])
    pure = np.exp(-(((along - centers[..., None]) / rng.uniform(0.02, 0.06, (6, 3, 1))) ** 2))
    amounts = rng.uniform(0, 1, (n, 6))
    absorbed = amounts @ pure.sum(axis=1) / 6
    baselines = rng.normal(0, 1, (n, 3)) @ np.vander(along - 0.5, 3).T
    X = np.log1p(absorbed) + baselines + rng.normal(0, 0.005, (n, width))
    return X, amounts[:, 0] + rng.normal(0, 0.01, n)
