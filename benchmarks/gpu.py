"""Fits, predictions and medians on a GPU, beside the same on the CPU. Prints Markdown."""

import argparse
import time

import torch
from memory import friedman
from protocol import LEVELS
from report import best_seconds, logged, print_table

import gmbtorch as gmb

MEMBERS, BINS = 16, 128
MAX_CPU_ROWS = 30_000  # Larger fits on the CPU would take most of the time.


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def table(n_rows, device):
    (X, y), (X_new, y_new) = friedman(n_rows), friedman(min(20 * n_rows, 100_000), seed=1)
    model = gmb.GeoMedRegressor(accelerator=device, random_state=0)
    return {
        "task": f"table of {n_rows:,} rows",
        "device": device,
        "fit, s": timed(lambda: model.fit(X, y)),
        "score": float(model.predict_dist(X_new).crps(y_new).mean()),
        "rows a second": len(X_new) / best_seconds(lambda: model.predict_quantiles(X_new, LEVELS)),
    }


def series(n_series, device):
    frame = gmb.datasets.shops(n_series, 400)
    frame = frame.rename(columns={"shop": "unique_id", "day": "ds", "sales": "y"})
    model = gmb.GeoMedForecaster(horizon=14, accelerator=device, random_state=0)
    return {
        "task": f"{n_series} series of 400 days",
        "device": device,
        "fit, s": timed(lambda: model.fit(frame[frame.ds < frame.ds.unique()[-28]])),
        "score": model.backtest(frame, 2, refit=False).scores["model"]["WQL"],
    }


def medians(n_rows, device):
    points = torch.randn(n_rows, MEMBERS, BINS, device=device).mul_(0.3)
    points = points.add_(torch.randn(n_rows, 1, BINS, device=device)).softmax(-1)
    weights = torch.rand(MEMBERS, device=device) + 0.5
    mean = best_seconds(lambda: weights @ points)
    for geometry in ("hellinger", "tv", "l2"):
        seconds = best_seconds(lambda name=geometry: gmb.geometric_median(points, weights, name), 1)
        yield {"geometry": geometry, "ms": 1e3 * seconds, "times a weighted mean": seconds / mean}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the largest inputs")
    options = parser.parse_args()
    gpu, n_rows = options.device, options.rows
    # Imports Lightning and starts the device before the clock does.
    gmb.GeoMedRegressor(preset="fast", steps_per_round=1, accelerator=gpu).fit(*friedman(99))
    print(torch.cuda.get_device_name() if gpu == "cuda" else "No GPU", "torch", torch.__version__)
    title = f"Medians of {n_rows:,} rows, {MEMBERS} members and {BINS} bins"
    print_table(title, [logged(row) for row in medians(n_rows, gpu)])
    devices = dict.fromkeys([gpu, "cpu"])
    sizes = [size for size in (3000, MAX_CPU_ROWS) if size < n_rows]
    fits = [logged(table(size, device)) for size in sizes for device in devices]
    fits += [logged(table(n_rows, gpu)), *(logged(series(50, device)) for device in devices)]
    print_table("Default fits", fits)
