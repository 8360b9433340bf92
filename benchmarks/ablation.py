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


def member_points(model, X):
    return model.predictor_.map(model.ensemble_.member_points, encoded(model, X))


def sharpness_of_mean(model, X, y):
    """Calibrate the members' mean on the rows, and with the members, that calibrate the median."""
    if not model.config_.calibrate:
        return 1.0
    size, target = model.config_.members_per_fold, model.ensemble_.target
    n_folds = len(model.ensemble_.votes) // size
    unseen = {f"fold {k + 1}": slice(k * size, (k + 1) * size) for k in range(n_folds)}
    unseen = {"validation": slice(None)} if "validation" in model.splits_ else unseen
    means, truths = [], []
    for use, members in unseen.items():
        rows = X.index.get_indexer(model.splits_[use])
        means.append(member_points(model, X.iloc[rows])[:, members].mean(1))
        truths.append(target.read(pd.DataFrame(y).iloc[rows]))
    mean, truth = torch.cat(means), torch.cat(truths)
    return fit_sharpness(target, mean, truth, torch.ones(len(truth), dtype=torch.float64))


def rivals(default, X, y, X_test):
    """Each way's name, model and test points, with the learner and the steps of `default`."""
    yield "GeoMedBoost", default, default.predict_points(X_test)

    tuned = default.get_params() | default.tuned_params_
    equal = type(default)(**tuned | {"shrinkage": 0}).fit(X, y)
    yield "median", equal, equal.predict_points(X_test)
    ensemble = equal.ensemble_.cpu()
    mean = member_points(equal, X_test).mean(1)
    yield "mean", equal, mean
    yield "calibrated mean", equal, ensemble.target.sharpen(mean, sharpness_of_mean(equal, X, y))

    budget = {"n_rounds": 1, "steps_per_round": tuned["n_rounds"] * tuned["steps_per_round"]}
    # As much weight decay over the whole run as a member has.
    budget["weight_decay"] = tuned["weight_decay"] / tuned["n_rounds"]
    single = type(default)(**tuned | budget).fit(X, y)
    yield "one network", single, single.predict_points(X_test)


def public_tables(options):
    rows = []
    for split in splits(options):
        default = split.estimator().fit(split.X, split.y)
        scores = {
            name: split.scores(split.forecast(model, points))["score"]
            for name, model, points in rivals(default, split.X, split.y, split.X_test)
        }
        rows.append(logged({"table": split.name} | scores))
    scores = pd.DataFrame(rows).groupby("table", sort=False).mean()
    ratios = 100 * (scores.div(scores["mean"], axis=0) - 1)
    print_table("Per cent above the mean's score", ratios.assign(mean=scores["mean"]).reset_index())


def queue_task(options):
    train, test = queue(50_000, seed=0), queue(50_000, seed=2 if options.tuning else 1)
    (X, P), (X_test, P_test) = ((t.iloc[:, :5], t.iloc[:, 5:]) for t in (train, test))
    default, rows = gmb.GeoMedSimplexRegressor(random_state=0).fit(X, P), []
    for name, _, points in rivals(default, X, P, X_test):
        errors = gmb.divergences.hellinger(torch.tensor(P_test.to_numpy()), points.double())
        worst = np.sort(errors.numpy())[-len(errors) // 1000 :].mean()
        rows.append({"way": name, "mean error": float(errors.mean()), "worst 0.1%": worst})
    print_table("Queue task: Hellinger errors", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    options = parser.parse_args()
    (queue_task if options.data == "queue" else public_tables)(options)
