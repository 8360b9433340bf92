"""Default settings on the public tables, beside the best peer on each. Prints Markdown."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PEERS
from protocol import LEVELS, add_arguments, splits
from report import best_seconds, logged, print_table

import gmbtorch as gmb

PRESETS = ["fast", "balanced", "best"]
PEER_SCORES = Path(__file__).with_name("peers.csv")


def fit_preset(split, preset):
    model = split.estimator(preset=preset).fit(split.X, split.y)
    if split.kind == "uci":
        return lambda X: model.predict_quantiles(X, LEVELS)
    return model.predict_proba if split.kind == "classify" else model.predict


def measure(split, name):
    start = time.perf_counter()
    predict = PEERS[name](split.X, split.y) if name in PEERS else fit_preset(split, name)
    seconds = time.perf_counter() - start
    return {
        "model": name,
        "table": split.name,
        "training rows": len(split.X),
        **split.scores(predict(split.X_test)),
        "fit, s": seconds,
        "test rows, ms": 1e3 * best_seconds(lambda: predict(split.X_test)),
        "one row, ms": 1e3 * best_seconds(lambda: predict(split.X_test[:1])),
    }


def report(name, results, peer_scores):
    table = results.groupby("table", sort=False).mean(numeric_only=True)
    table = table.astype({"training rows": int})
    table.insert(2, "over the best peer", table["score"] / peer_scores)
    print_table(name, table.reset_index())
    kinds = np.log(table["over the best peer"]).groupby(lambda table: table.split("/")[0])
    print_table(f"{name}: geometric means", np.exp(kinds.mean()).reset_index())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--models", nargs="+", choices=[*PRESETS, *PEERS], default=["balanced"])
    parser.add_argument("--peers", default=PEER_SCORES, help="a CSV: dataset, peer, metric, value")
    options = parser.parse_args()
    peers = pd.read_csv(options.peers).query("metric in ['crps', 'kl', 'log_loss', 'l2']")
    # Imports Lightning before the clock starts.
    gmb.GeoMedRegressor(steps_per_round=1).fit(np.eye(3), np.arange(3))
    for name in options.models:
        tables = (s for s in splits(options) if s.kind == "uci" or name in PRESETS)
        results = pd.DataFrame([logged(measure(split, name)) for split in tables])
        report(name, results, peers.groupby("dataset").value.min())
