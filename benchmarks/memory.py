"""Time and peak memory as the data grow. Each measurement has a process of its own."""

import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from report import logged, print_table
from sklearn.datasets import make_friedman1

import gmbtorch as gmb


def friedman(n, seed=0):
    X, y = make_friedman1(n, noise=1, random_state=seed)
    return pd.DataFrame(X).add_prefix("x"), y


def walks(n_series, length=500):
    y = np.random.default_rng(0).normal(size=(n_series, length)).cumsum(1).ravel()
    days = np.tile(pd.date_range("2020", periods=length), n_series)
    return pd.DataFrame({"unique_id": np.arange(n_series).repeat(length), "ds": days, "y": y})


def fit_table(n, folder, device):
    X, y = friedman(n)
    model = gmb.GeoMedRegressor(preset="fast", random_state=0, accelerator=device)
    return lambda: model.fit(X, y)


def predict_table(n, folder, device):
    (X, _), model = friedman(n), gmb.load(folder / "table", device=device)
    return lambda: model.predict_quantiles(X, [0.05, 0.5, 0.95])


def predict_command(n, folder, device):
    from gmbtorch.predict import main

    files = f"--model {folder}/table --data {folder}/{n}.csv --out {folder}/out.csv"
    return lambda: main([*files.split(), "--accelerator", device])


def fit_series(n, folder, device):
    frame = walks(n)
    model = gmb.GeoMedForecaster(horizon=14, preset="fast", random_state=0, accelerator=device)
    return lambda: model.fit(frame).save(folder / "series")


def predict_series(n, folder, device):
    frame, model = walks(n), gmb.load(folder / "series", device=device)
    return lambda: model.predict(frame)


def measure(prepare, n, folder, device):
    run, start = prepare(n, folder, device), time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    # Unlike getrusage's figure, Linux's own starts anew in a spawned process.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return {"task": prepare.__name__, "size": n, "s": seconds, "peak, MiB": peak // 1024}


def scaling(options):
    rows, series = (100_000, 1_000_000), (1000, 10_000)
    tasks = [(task, n) for task in (fit_table, predict_table, predict_command) for n in rows]
    tasks += [(task, n) for task in (fit_series, predict_series) for n in series]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        gmb.GeoMedRegressor(random_state=0).fit(*friedman(2000)).save(folder / "table")
        for n in rows:
            friedman(n)[0].to_csv(folder / f"{n}.csv", index=False)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            results = [
                logged(pool.apply(measure, (*task, folder, options.device))) for task in tasks
            ]
    print_table("Growth with the rows, or the series of 500 days", results)
