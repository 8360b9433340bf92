"""What boosting adds at equal compute, on the public tables or the queue task. Prints Markdown."""

import argparse

import numpy as np
import pandas as pd
import torch
from protocol import add_arguments, splits
from report import logged, print_table

import gmbtorch as gmb
from gmbtorch.datasets import queue
from gmbtorch.estimators.table import encoded
from gmbtorch.model.calibration import fit_sharpness

FRESH = {"start": "fresh", "shrinkage": 0, "holdout": "auto", "validation_fraction": 0.0}


def member_points(model, X):
    return model.predictor_.map(model.ensemble_.member_points, encoded(model, X))


def calibrated_mean(model, X, y, X_test):
    """The members' mean, calibrated on the rows and with the members that calibrate the median."""
    mean, target = member_points(model, X_test).mean(1), model.ensemble_.cpu().target
    if not model.config_.calibrate:
        return mean
    size, means, truths = model.config_.members_per_fold, [], []
    for fold in range(len(model.ensemble_.votes) // size):
        rows = X.index.get_indexer(model.splits_[f"fold {fold + 1}"])
        means.append(member_points(model, X.iloc[rows])[:, fold * size : (fold + 1) * size].mean(1))
        truths.append(target.read(pd.DataFrame(y).iloc[rows]))
    truth = torch.cat(truths)
    weights = torch.ones(len(truth), dtype=torch.float64)
    return target.sharpen(mean, fit_sharpness(target, torch.cat(means), truth, weights))


def refit(default, X, y, n_members):
    """Fit this many fresh members on equal weights, with the learner and the steps of `default`."""
    config = default.config_
    total = (config.head_start + config.n_rounds - 1) * config.steps_per_round
    # Each gets as much weight decay over its whole run as a network of the default does.
    own_steps = total if config.start == "warm" else config.steps_per_round
    steps = total // n_members
    budget = {"n_rounds": n_members, "steps_per_round": steps}
    budget["weight_decay"] = config.weight_decay * own_steps / steps
    settings = default.get_params() | default.tuned_params_ | FRESH | budget
    return type(default)(**settings).fit(X, y)


def rivals(default, X, y, X_test):
    """Each way's name and its points on the test rows."""
    yield "GeoMedBoost", default.predict_points(X_test)
    config = default.config_
    is_one_block = config.block_size >= config.n_rounds  # Its members trained on equal weights.
    equal = default if is_one_block else refit(default, X, y, config.n_rounds)
    yield "mean ensemble", calibrated_mean(equal, X, y, X_test)
    yield "one network", refit(default, X, y, 1).predict_points(X_test)


def public_tables(options):
    rows = []
    for split in splits(options):
        default = split.estimator().fit(split.X, split.y)
        scores = {
            name: split.scores(split.forecast(default, points))["score"]
            for name, points in rivals(default, split.X, split.y, split.X_test)
        }
        is_warm = default.config_.start == "warm"
        rows.append(logged({"table": split.name, "warm share": float(is_warm)} | scores))
    table = pd.DataFrame(rows).groupby("table", sort=False).mean()
    for rival in ("mean ensemble", "one network"):
        table[rival] = 100 * (table["GeoMedBoost"] / table[rival] - 1)
    print_table("Per cent by which the default's score is above each rival's", table.reset_index())


def queue_task(options):
    train, test = queue(50_000, seed=0), queue(50_000, seed=2 if options.tuning else 1)
    (X, P), (X_test, P_test) = ((t.iloc[:, :5], t.iloc[:, 5:]) for t in (train, test))
    default, rows = gmb.GeoMedSimplexRegressor(random_state=0).fit(X, P), []
    for name, points in rivals(default, X, P, X_test):
        errors = gmb.divergences.hellinger(torch.tensor(P_test.to_numpy()), points.double())
        worst = np.sort(errors.numpy())[-len(errors) // 1000 :].mean()
        rows.append(logged({"way": name, "mean error": float(errors.mean()), "worst 0.1%": worst}))
    print_table("Queue task: Hellinger errors", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    options = parser.parse_args()
    (queue_task if options.data == "queue" else public_tables)(options)
