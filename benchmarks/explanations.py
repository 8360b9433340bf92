"""Checks explanations against a known additive law, and against exact Shapley values."""

import argparse
import itertools
import math
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from report import logged, print_table

import gmbtorch as gmb

N_COLUMNS = 8  # Of the multiplicative law. Exact values take 2 ** N_COLUMNS passes.


def additive(n, seed):
    """A table with text, dates, gaps and four idle columns; each column's true part; and y."""
    rng = np.random.default_rng(seed)
    days = rng.integers(0, 1095, n)
    X = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n),
            "power": rng.lognormal(4, 0.5, n),
            "region": rng.choice(["north", "south", "east", "west"], n, p=[0.4, 0.3, 0.2, 0.1]),
            "start": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D"),
            "score": np.where(rng.random(n) < 0.15, np.nan, rng.normal(size=n)),
            "urban": rng.random(n) < 0.3,
            **{f"idle {k}": rng.normal(size=n) for k in range(4)},
        }
    )
    parts = pd.DataFrame(
        {
            "age": ((X.age - 50) / 20) ** 2,
            "power": 1.5 * np.log(X.power),
            "region": X.region.map({"north": 0, "south": 1, "east": -1, "west": 2}),
            "start": np.sin(math.tau * days / 365.25),
            "score": np.tanh(X.score).fillna(1),
            "urban": X.urban.astype(float),
        }
    )
    return X, parts, parts.sum(axis=1) + rng.normal(0, 1, n)


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def against_the_true_parts():
    (X, _, y), (X_new, truth, _) = additive(4000, seed=10), additive(300, seed=11)
    model = gmb.GeoMedRegressor(random_state=0, accelerator="cpu").fit(X, y)
    truth = (truth - truth.mean()).reindex(columns=X.columns, fill_value=0)
    for quantile in (None, 0.9):
        _, first = timed(gmb.inspection.explain, model, X_new[:1], quantile)
        later = X_new[:1].assign(start=pd.Timestamp("2025-06-01"))
        _, beyond = timed(gmb.inspection.explain, model, later, quantile)
        parts, seconds = timed(gmb.inspection.explain, model, X_new, quantile)
        yield {
            "explained": parts.attrs["name"],
            "correlation, all cells": np.corrcoef(parts.stack(), truth.stack())[0, 1],
            "worst column": parts.iloc[:, :6].corrwith(truth.iloc[:, :6]).min(),
            "one row, s": first,
            "a row with a later date, s": beyond,
            "rows a second": len(X_new) / seconds,
        }


def exact(model, rows, background):
    masks = np.array([*itertools.product([False, True], repeat=N_COLUMNS)])
    sizes, parts = masks.sum(1), []
    for row in rows:
        mixed = np.where(masks[:, None], row, background).reshape(-1, N_COLUMNS)
        worth = model.predict(mixed).reshape(len(masks), -1).mean(1)
        parts.append([])
        for has in masks.T:
            weights = [1 / (N_COLUMNS * math.comb(N_COLUMNS - 1, size)) for size in sizes[~has]]
            parts[-1].append(weights @ (worth[has] - worth[~has]))
    return np.array(parts)


def ours(model, rows, background, **options):
    return gmb.inspection.explain(model, rows, background=background, **options).to_numpy()


def with_shap(model, rows, background):
    import shap

    explainer = shap.PermutationExplainer(model.predict, background, seed=0)
    return explainer(rows, max_evals=2 * (2 * N_COLUMNS + 1), silent=True).values


def with_captum(model, rows, background):
    from captum.attr import ShapleyValueSampling

    torch.manual_seed(0)
    sampler = ShapleyValueSampling(lambda x: torch.from_numpy(model.predict(x.numpy())))
    inputs, baselines = rows.repeat(len(background), axis=0), np.tile(background, (len(rows), 1))
    parts = sampler.attribute(torch.from_numpy(inputs), torch.from_numpy(baselines), n_samples=4)
    return parts.unflatten(0, (len(rows), -1)).mean(1).numpy()


def against_exact_values(with_peers):
    """The peers get as many forecasts as the default takes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4052, N_COLUMNS))
    y = np.exp(X @ np.linspace(0.1, 0.5, N_COLUMNS)) * rng.gamma(20, 1 / 20, len(X))
    model = gmb.GeoMedRegressor(preset="fast", random_state=0, accelerator="cpu")
    model.fit(X[:4000], y[:4000])
    background, rows = X[4000:4032], X[4032:]
    truth, methods = exact(model, rows, background), {"gmbtorch": ours}
    methods["gmbtorch, n_orders=1024"] = partial(ours, n_orders=1024)
    if with_peers:
        methods |= {"shap": with_shap, "captum": with_captum}
    for name, method in methods.items():
        _, first = timed(method, model, rows[:1], background)
        parts, seconds = timed(method, model, rows, background)
        errors = np.linalg.norm(parts - truth, axis=1) / np.linalg.norm(truth, axis=1)
        yield {
            "method": name,
            "a row's relative error, mean": f"{errors.mean():.1%}",
            "worst": f"{errors.max():.1%}",
            "first row, with imports, s": first,
            "rows a second": len(rows) / seconds,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="also run shap and captum")
    with_peers = parser.parse_args().peers
    torch.set_num_threads(1)
    print_table("An additive law", [*map(logged, against_the_true_parts())])
    print_table("A multiplicative law", [*map(logged, against_exact_values(with_peers))])
