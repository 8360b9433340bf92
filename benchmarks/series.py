"""Default settings on the public series, beside Chronos-2 and other peers. Prints Markdown."""

import argparse
import copy
import json
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from report import logged, print_table
from scipy.stats import gmean

import gmbtorch as gmb

PEER_SCORES = Path(__file__).with_name("peers.csv")
DECILES = [tenth / 10 for tenth in range(1, 10)]
WIND = "U10", "V10", "U100", "V100"


class Task(NamedTuple):
    file: str
    horizon: int
    n_windows: int = 1
    future: tuple[str, ...] = ()


TASKS = {
    "car_parts": Task("competitions/car_parts", 12),
    "m1_quarterly": Task("competitions/m1_quarterly", 8),
    "m3_monthly": Task("competitions/m3_monthly", 18),
    "m3_quarterly": Task("competitions/m3_quarterly", 8),
    "m3_yearly": Task("competitions/m3_yearly", 6),
    "tourism_monthly": Task("competitions/tourism_monthly", 24),
    "m4_hourly": Task("series/m4_hourly", 48),
    "bike_hourly": Task("series/bike_hourly", 24, 14),
    "ETTh1": Task("series/ETTh1", 24, 14),
    "wind": Task("series/gefcom2014_wind", 24, 14),
    "wind, with forecasts": Task("series/gefcom2014_wind", 24, 14, WIND),
}


def read(data, task):
    """The long frame, in order, with a row for every step."""
    frame = pd.read_csv(next(Path(data).glob(f"{task.file}.csv*")))
    if frame.ds.dtype.kind != "i":
        frame["ds"] = pd.to_datetime(frame.ds)
    if task.n_windows > 1:  # These are hourly, and may lack some hours.
        by_series = frame.set_index("ds").groupby("unique_id")
        frame = by_series.resample("h").first().drop(columns="unique_id", errors="ignore")
        frame = frame.reset_index()
    return frame.sort_values(["unique_id", "ds"], ignore_index=True)


def without_last(frame, steps):
    return frame[frame.groupby("unique_id").cumcount(ascending=False) >= steps]


def test_windows(frame, task):
    """Each window's history, and the rows to forecast."""
    for steps in range(task.n_windows * task.horizon, 0, -task.horizon):
        ahead = without_last(frame, steps - task.horizon).groupby("unique_id").tail(task.horizon)
        yield without_last(frame, steps), ahead


def scores(forecast, frame, task):
    """The WQL and the 80% coverage of `forecast(history, ahead)`, which gives the deciles."""
    windows = list(test_windows(frame, task))
    deciles = np.concatenate([forecast(history, ahead) for history, ahead in windows])
    y = np.concatenate([ahead.y for _, ahead in windows])
    errors = (y[:, None] - deciles)[~np.isnan(y)]
    losses = np.maximum(errors * DECILES, errors * np.subtract(DECILES, 1)).mean(1)
    covered = (errors[:, 0] >= 0) & (errors[:, -1] <= 0)
    return 2 * losses.sum() / np.nansum(np.abs(y)), covered.mean()


def ours(model):
    def forecast(history, ahead):
        future = ahead.drop(columns="y") if model.future_covariates else None
        table = model.predict(history, DECILES, future)
        return ahead[["unique_id", "ds"]].merge(table, how="left").filter(regex="^q").to_numpy()

    return forecast


def alone(pretrained, horizon):
    """A pretrained model's own forecasts, from up to 2,048 values and no covariates."""

    def forecast(history, _):
        pasts = [torch.tensor(y.to_numpy(float)[-2048:]) for _, y in history.groupby("unique_id").y]
        padding = {"padding_value": np.nan, "padding_side": "left"}
        past = torch.nn.utils.rnn.pad_sequence(pasts, batch_first=True, **padding)
        return pretrained(past, horizon, DECILES).flatten(0, 1).numpy()

    return forecast


def measure(name, options):
    task = TASKS[name]
    frame = read(options.data, task)
    if options.tuning:
        frame = without_last(frame, task.horizon * task.n_windows)
        task = task._replace(n_windows=6 * task.n_windows) if task.n_windows > 1 else task
    settings = {"random_state": 0} | options.settings
    settings |= {"pretrained": options.pretrained} if options.pretrained else {}
    model = gmb.GeoMedForecaster(horizon=task.horizon, future_covariates=task.future, **settings)
    start = time.perf_counter()
    model.fit(without_last(frame, task.horizon * task.n_windows))
    result = {"series": name, "fit, s": time.perf_counter() - start}

    # The members are the same with and without a pretrained model, so one fit serves for both.
    default = copy.copy(model)
    default.pretrained_ = None
    result["default"], result["80% coverage"] = scores(ours(default), frame, task)
    if options.pretrained:
        result["with pretrained"], result["its coverage"] = scores(ours(model), frame, task)
        result["its weight"] = model.pretrained_weight_
    if options.alone:
        result["pretrained alone"], _ = scores(alone(model.pretrained_, task.horizon), frame, task)
    return result


def report_over_chronos(results):
    peers = pd.read_csv(PEER_SCORES).query("metric == 'wql'")
    peers = peers.pivot(index="dataset", columns="peer", values="value")
    peers = peers.rename(index=lambda name: name.split("/")[1])
    table = results.filter(["default", "with pretrained"]).join(peers, how="inner")
    ratios = table.div(table.pop("chronos_2"), axis=0)
    ratios.loc["Geometric mean"] = ratios.apply(gmean)
    print_table("Over Chronos-2's", ratios.reset_index())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with CSV files in the folders competitions, series")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--pretrained", help="also build on this model, such as amazon/chronos-2")
    parser.add_argument("--alone", action="store_true", help="also score that model on its own")
    parser.add_argument("--settings", type=json.loads, default={}, help="options, as JSON")
    parser.add_argument(
        "--tuning", action="store_true", help="drop the test windows, and score earlier ones"
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "left out")
    results = pd.DataFrame([logged(measure(name, options)) for name in options.only])
    print_table("WQL", results)
    if not options.tuning:
        report_over_chronos(results.set_index("series"))
