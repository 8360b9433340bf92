"""Default fits beside those of another checkout, and two fits at once. Prints Markdown.

Each fit runs in a process of its own, with all the cores. Imports are not timed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import series
from protocol import LEVELS, splits
from report import logged, print_table
from scipy.stats import gmean

import gmbtorch as gmb

TABLES = ["concrete", "energy", "wine", "kin8nm", "power", "protein", "county", "satimage", "enb"]
SERIES = ["ETTh1", "bike_hourly", "m4_hourly"]
PARTS = ["Tables", "Series", "Sharing"]


def fit_here(data, name):
    """Return the mean score and seconds of this process's gmbtorch on one set."""
    warnings.simplefilter("ignore")
    gmb.GeoMedRegressor(steps_per_round=1).fit(np.eye(3), np.arange(3))  # Imports Lightning.
    if name in series.TASKS:
        plain = {"tuning": False, "settings": {}, "pretrained": None, "alone": False}
        found = series.measure(name, argparse.Namespace(data=data, **plain))
        return found["default"], found["fit, s"]
    results = []
    for split in splits(argparse.Namespace(data=data, only=[name], tuning=False)):
        start = time.perf_counter()
        model = split.estimator().fit(split.X, split.y)
        seconds = time.perf_counter() - start
        if split.kind == "uci":
            forecast = model.predict_quantiles(split.X_test, LEVELS)
        else:
            forecast = getattr(model, "predict_proba", model.predict)(split.X_test)
        results.append([split.scores(forecast)["score"], seconds])
    return np.mean(results, axis=0).tolist()


def fit_at_once(data, name, checkouts):
    """Start a process for each checkout, and return their scores and seconds."""
    command = [sys.executable, __file__, data, "--worker", name]
    processes = [
        subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.PIPE)
        for path in checkouts
    ]
    return [json.loads(process.communicate()[0]) for process in processes]


def compare(data, name, ours, other):
    (score, seconds), (old_score, old_seconds) = (
        fit_at_once(data, name, [checkout])[0] for checkout in (ours, other)
    )
    figures = {"set": name, "score": score, "s": seconds, "other's s": old_seconds}
    return figures | {"speed-up": old_seconds / seconds, "score over other's": score / old_score}


def share_cores(data, name, ours):
    ((_, alone),) = fit_at_once(data, name, [ours])
    together = max(seconds for _, seconds in fit_at_once(data, name, [ours, ours]))
    return {"set": name, "alone, s": alone, "two at once, s": together, "ratio": together / alone}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of tables.py and series.py")
    parser.add_argument("--other", help="a folder that holds another version's gmbtorch")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(fit_here(options.data, options.worker)))
        sys.exit()
    ours = str(Path(__file__).parents[1])
    for title, names in [("Tables", TABLES), ("Series", SERIES)] if options.other else []:
        if title not in options.only:
            continue
        table = pd.DataFrame(logged(compare(options.data, n, ours, options.other)) for n in names)
        means = {name: gmean(table[name]) for name in ("speed-up", "score over other's")}
        print_table(title, [*table.to_dict("records"), {"set": "geometric mean"} | means])
    if "Sharing" in options.only:
        rows = [logged(share_cores(options.data, name, ours)) for name in ("concrete", "kin8nm")]
        print_table("Two default fits at once", rows)
