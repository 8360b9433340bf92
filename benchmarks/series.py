"""Default settings on the public series, beside the peers. Prints Markdown."""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from report import best_seconds, logged, print_table

import gmbtorch as gmb

PEER_SCORES = Path(__file__).with_name("peers.csv")
WIND = ["U10", "V10", "U100", "V100"]
# By name: the file, the horizon, the test windows, and the future covariates.
TASKS = {
    "m4_hourly": ("m4_hourly", 48, 1, []),
    "bike_hourly": ("bike_hourly", 24, 14, []),
    "ETTh1": ("ETTh1", 24, 14, []),
    "wind": ("gefcom2014_wind", 24, 14, []),
    "wind, with forecasts": ("gefcom2014_wind", 24, 14, WIND),
}


def without_last(frame, steps):
    """Each series without its last steps. They are all hourly."""
    span = steps if frame.ds.dtype.kind == "i" else pd.Timedelta(hours=steps)
    return frame[frame.ds <= frame.groupby("unique_id").ds.transform("max") - span]


def measure(name, options):
    file, horizon, n_windows, future = TASKS[name]
    frame = pd.read_csv(next(Path(options.data).glob(f"series/{file}.csv*")))
    if frame.ds.dtype.kind != "i":
        frame["ds"] = pd.to_datetime(frame.ds)
    if options.tuning:
        frame = without_last(frame, horizon * n_windows)
        n_windows *= 2 if n_windows == 1 else 6
    settings = {"random_state": 0} | options.settings
    model = gmb.GeoMedForecaster(horizon=horizon, future_covariates=future, **settings)
    start = time.perf_counter()
    model.fit(without_last(frame, horizon * n_windows))
    seconds = time.perf_counter() - start
    result = model.backtest(frame, n_windows, refit=False)
    deciles = result.forecasts.filter(regex=r"q0\.")
    return {
        "series": name,
        "values": int(result.forecasts.y.count()),
        **result.scores["model"],
        "seasonal naive's WQL": result.scores["seasonal naive"]["WQL"],
        "least decile": deciles.min(axis=None),
        "greatest decile": deciles.max(axis=None),
        "fit, s": seconds,
        "backtest, s": best_seconds(lambda: model.backtest(frame, n_windows, refit=False)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with the CSV files in the folder series")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--settings", type=json.loads, default={}, help="options, as JSON")
    parser.add_argument(
        "--tuning", action="store_true", help="drop the test windows, and score earlier ones"
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "left out")
    table = pd.DataFrame([logged(measure(name, options)) for name in options.only])
    peers = pd.read_csv(PEER_SCORES).query("metric == 'wql'")
    peers = peers.pivot(index="dataset", columns="peer", values="value")
    table = table.join(peers.rename(index=lambda name: name.split("/")[1]), on="series")
    table["over NHITS"] = table["WQL"] / table["nhits_early_stop"]
    print_table("Series", table)
    print(f"Geometric mean over NHITS: {np.exp(np.log(table['over NHITS']).mean()):.3f}")
