"""How well forecasts add up where 99% of the outcomes are zero. Prints Markdown."""

import numpy as np
from report import logged, print_table

import gmbtorch as gmb


def measure(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(10_000, 4))
    y = (rng.random(len(X)) < 0.009 * np.exp(0.5 * X[:, 0])) * 1000 * rng.lognormal(size=len(X))
    model = gmb.GeoMedRegressor(random_state=0).fit(X, y)
    return {"seed": seed, "total": model.predict(X).sum() / y.sum()}


if __name__ == "__main__":
    print_table("The forecasts' total over the rows' own", [logged(measure(s)) for s in range(12)])
