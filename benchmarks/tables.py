"""Default settings against NGBoost on public tables, side by side. Prints Markdown."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ngboost import NGBRegressor
from report import best_seconds, print_table

import gmbtorch as gmb

LEVELS = np.arange(1, 100) / 100


def fit_gmbtorch(X, y):
    model = gmb.GeoMedRegressor(random_state=0).fit(X, y)
    return lambda X: model.predict_quantiles(X, LEVELS)


def fit_ngboost(X, y):
    cut = len(X) // 10
    model = NGBRegressor(n_estimators=2000, learning_rate=0.03, verbose=False, random_state=0)
    model.fit(X[cut:], y[cut:], X_val=X[:cut], Y_val=y[:cut], early_stopping_rounds=50)
    return lambda X: (
        model.pred_dist(X, max_iter=model.best_val_loss_itr).dist.ppf(LEVELS[:, None]).T
    )


def compare(path):
    table = pd.read_csv(path)
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    X, y, cut = table.drop(columns="y"), table.y.to_numpy(float), int(0.2 * len(table))
    for name, fit, features in [
        ("gmbtorch", fit_gmbtorch, X),
        ("NGBoost", fit_ngboost, pd.get_dummies(X).to_numpy(float)),
    ]:
        start = time.perf_counter()
        predict = fit(features[cut:], y[cut:])
        seconds = time.perf_counter() - start
        errors = y[:cut, None] - predict(features[:cut])
        yield {
            "table": path.name.split(".")[0],
            "rows": len(table),
            "model": name,
            "CRPS": 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(),
            "90% coverage": np.mean((errors[:, 4] >= 0) & (errors[:, 94] <= 0)),
            "fit, s": seconds,
            "test rows, ms": 1e3 * best_seconds(lambda: predict(features[:cut])),  # noqa: B023
            "one row, ms": 1e3 * best_seconds(lambda: predict(features[:1])),  # noqa: B023
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="CSV files whose target column is y")
    files = parser.parse_args().files
    gmb.GeoMedBoost  # noqa: B018  Import Lightning before the clock starts.
    print_table("Outcomes", [row for path in files for row in compare(path)])
