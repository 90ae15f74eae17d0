"""Train on a healthy power plant, then find injected faults in new readings.

    python examples/fault_detection.py power_plant.csv

The table is the Combined Cycle Power Plant data of Tüfekci and Kaya (UCI); any table whose last
column depends on the others will do. Without one, a simulated plant stands in.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

from nearfit import PiecewiseSVR

ALARM = 0.01
WINDOW = 20  # Readings pooled to see a drift that no single one shows.


def simulated_plant(rng):
    air, humidity = rng.uniform(2, 35, 4000), rng.uniform(30, 100, 4000)
    power = 500 - 2.5 * air + 0.02 * air**2 - 0.05 * humidity + rng.normal(0, 2 + air / 20)
    return pd.DataFrame({"air": air, "humidity": humidity, "power": power})


def pooled_alarms(p_values):
    """Combine each window's p-values by Fisher's method."""
    windows = p_values[: p_values.size // WINDOW * WINDOW].reshape(-1, WINDOW)
    return stats.combine_pvalues(windows, axis=1).pvalue < ALARM


def main(path=None):
    rng = np.random.default_rng(0)
    table = pd.read_csv(path) if path else simulated_plant(rng)
    table = table.drop_duplicates().sample(frac=1, random_state=0)
    healthy, new = table[: len(table) // 2], table[len(table) // 2 :]
    model = PiecewiseSVR().fit(healthy.iloc[:, :-1], healthy.iloc[:, -1])
    X, y = new.iloc[:, :-1], new.iloc[:, -1].to_numpy()
    error = np.std(y - model.predict(X))
    print(f"Trained on {len(healthy):,} healthy rows; typical error {error:.2f}.")

    clean = model.p_values(X, y)
    print(f"False alarms: {np.mean(clean < ALARM):.1%} of readings, ", end="")
    print(f"{pooled_alarms(clean).mean():.1%} of windows of {WINDOW}.")
    for size in 3, 5:
        spiked = y + size * error * rng.choice([-1, 1], y.size)
        print(f"Spikes of {size} errors: {np.mean(model.p_values(X, spiked) < ALARM):.1%} found.")
    for size in 1, 2:
        drift = size * error * np.resize(np.linspace(0.5, 1.5, WINDOW), y.size)
        found = pooled_alarms(model.p_values(X, y + drift)).mean()
        print(f"Drifts averaging {size} errors over a window: {found:.1%} found.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
