"""Default settings against NGBoost on public tables, side by side. Prints Markdown."""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from ngboost import NGBRegressor
from report import best_seconds, print_table

import gmbtorch as gmb

LEVELS = np.arange(1, 100) / 100


def fit_gmbtorch(X, y, **options):
    model = gmb.GeoMedRegressor(random_state=0, **options).fit(X, y)
    return lambda X: model.predict_quantiles(X, LEVELS)


def fit_ngboost(X, y):
    cut = len(X) // 10
    model = NGBRegressor(n_estimators=2000, learning_rate=0.03, verbose=False, random_state=0)
    model.fit(X[cut:], y[cut:], X_val=X[:cut], Y_val=y[:cut], early_stopping_rounds=50)
    return lambda X: (
        model.pred_dist(X, max_iter=model.best_val_loss_itr).dist.ppf(LEVELS[:, None]).T
    )


MODELS = {
    "default": fit_gmbtorch,
    "brief": partial(fit_gmbtorch, n_rounds=3, steps_per_round=400),
    "NGBoost": fit_ngboost,
}


def compare(path, name):
    table = pd.read_csv(path)
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    X, y, cut = table.drop(columns="y"), table.y.to_numpy(float), int(0.2 * len(table))
    if name == "NGBoost":
        X = pd.get_dummies(X).to_numpy(float)
    start = time.perf_counter()
    predict = MODELS[name](X[cut:], y[cut:])
    seconds = time.perf_counter() - start
    errors = y[:cut, None] - predict(X[:cut])
    return {
        "table": path.name.split(".")[0],
        "rows": len(table),
        "model": name,
        "CRPS": 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(),
        "90% coverage": np.mean((errors[:, 4] >= 0) & (errors[:, 94] <= 0)),
        "fit, s": seconds,
        "test rows, ms": 1e3 * best_seconds(lambda: predict(X[:cut])),
        "one row, ms": 1e3 * best_seconds(lambda: predict(X[:1])),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="CSV files whose target column is y")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    fit_gmbtorch(np.eye(3), np.arange(3), n_rounds=1)  # Imports Lightning before the clock starts.
    print_table("Outcomes", [compare(*pair) for pair in product(options.files, options.models)])
