"""Times predictions in the library and in onnxruntime, beside CatBoost's, on one thread."""

import inspect
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from memory import friedman
from peers import fit_catboost
from protocol import LEVELS
from report import best_seconds, logged, print_table

import gmbtorch as gmb

CATBOOST_LEVELS = np.arange(1, 20) / 20  # As in peers.py. The first and last are the 90% interval.


def orders(n, seed, n_days):
    """A table with categories, gaps and dates. The model trains on its first 730 days."""
    rng = np.random.default_rng(seed)
    days = rng.integers(0, n_days, n)
    X = pd.DataFrame(
        {
            "price": rng.lognormal(size=n),
            "weight": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "city": rng.choice(["Oslo", "Lima", "Pune", "Kyiv"], n),
            "product": rng.integers(0, 100, n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    y = np.log(X.price) + X.weight.fillna(0) + (X.city == "Lima") + X["product"] % 3 + days / 400
    return X.assign(product="p" + X["product"].astype(str)), y + rng.normal(0, 0.5, n)


def as_inputs(table):
    def cells(column):
        if column.dtype.kind == "M":
            return column.to_numpy("datetime64[s]").astype(np.int64)
        return column.to_numpy(float if column.dtype.kind == "f" else object)

    return {name: cells(column) for name, column in table.items()}


def speeds(predict, X, convert=lambda X: X):
    """One row's time is the median over 30 rows, since those beyond the range take longer."""
    rows, whole = [convert(X[row : row + 1]) for row in range(30)], convert(X)
    alone = [best_seconds(partial(predict, row), repeats=5) for row in rows]
    return {
        "one row, ms": 1e3 * np.median(alone),
        "slowest of 30, ms": 1e3 * max(alone),
        "rows a second": round(len(X) / best_seconds(partial(predict, whole), repeats=2)),
    }


def library(model, X):
    return speeds(lambda X: model.predict_quantiles(X, LEVELS), X)


def exported(model, X):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, "model.onnx"), time.perf_counter()
        model.export_onnx(path, quantiles=CATBOOST_LEVELS)
        facts = {"export, s": time.perf_counter() - start, "MB": path.stat().st_size / 1e6}
        session = onnxruntime.InferenceSession(path, options)

    def predict(inputs):
        return session.run(["quantiles"], inputs)[0]

    expected = model.predict_quantiles(X, CATBOOST_LEVELS)
    errors = np.abs(predict(as_inputs(X)) - expected).max(1) / (expected[:, -1] - expected[:, 0])
    return speeds(predict, X, as_inputs) | {
        **facts,
        "rows within 0.5% of the width": f"{(errors <= 0.005).mean():.2%}",
        "99th percentile of the error": f"{np.quantile(errors, 0.99):.4%}",
    }


if __name__ == "__main__":
    (X, y), (X_new, _) = friedman(5000), friedman(50_000, seed=1)
    dated, (dated_new, _) = orders(2000, seed=0, n_days=730), orders(2000, seed=1, n_days=900)
    dated_new.loc[1::20, "price"], dated_new.loc[2::20, "city"] = np.nan, "Rome"
    model = gmb.GeoMedRegressor(random_state=0, accelerator="cpu").fit(X, y)
    dated_model = gmb.GeoMedRegressor(random_state=0, accelerator="cpu").fit(*dated)
    peer = fit_catboost(X, y)
    bare_peer = partial(inspect.getclosurevars(peer).nonlocals["model"].predict, thread_count=1)
    torch.set_num_threads(1)
    measures = {
        "library, 99 quantiles": lambda: library(model, X_new),
        "onnxruntime, 19 quantiles": lambda: exported(model, X_new[:10_000]),
        "CatBoost as in peers.py, 99 quantiles": lambda: speeds(peer, X_new),
        "CatBoost's predict alone, 19 quantiles": lambda: speeds(bare_peer, X_new.to_numpy()),
        "library, dated table": lambda: library(dated_model, dated_new),
        "onnxruntime, dated table": lambda: exported(dated_model, dated_new),
    }
    rows = [logged({"predictor": name, **measure()}) for name, measure in measures.items()]
    print_table("Prediction on one thread, except that peers.py gives CatBoost every core", rows)
