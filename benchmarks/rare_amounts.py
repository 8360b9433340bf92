"""How well forecasts add up where 99% of the outcomes are zero. Prints Markdown."""

import numpy as np
from report import logged, print_table

import gmbtorch as gmb


def measure(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(10_000, 4))
    y = (rng.random(len(X)) < 0.009 * np.exp(0.5 * X[:, 0])) * 1000 * rng.lognormal(size=len(X))
    totals = {
        f"calibrate={calibrate}": gmb.GeoMedRegressor(calibrate=calibrate, random_state=0)
        .fit(X, y)
        .predict(X)
        .sum()
        for calibrate in (False, True)
    }
    return {"seed": seed} | {name: total / y.sum() for name, total in totals.items()}


if __name__ == "__main__":
    print_table("The forecasts' total over the rows' own", [logged(measure(s)) for s in range(6)])
