"""Run by test_second_device.py, in a process of its own. It prints how each case ended."""

import json
import pickle
import sys
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from second_device import DEVICE, SecondDevice, install
from support import KINDS, Gaussian, Tiny, line, waves

import gmbtorch as gmb
from gmbtorch.estimators import pilots

X, Y = line()
TINY = {"n_rounds": 3, "steps_per_round": 3, "random_state": 0, "learner_args": {"width": 8}}


def on_the_cpu(model):
    """A copy, by way of a pickle, which refuses any tensor that is left on the device."""
    assert str(model.ensemble_.votes.device) == DEVICE
    model.ensemble_.cpu()
    return pickle.loads(pickle.dumps(model))


def a_table(kind):
    (estimator, y), results = KINDS[kind], []
    model = estimator(**TINY).fit(X, y)
    assert "tuning" in model.splits_  # So pilots have run.
    # The geometries whose medians are exact, with validation rows, and in blocks.
    options = {"preset": "fast", "geometry": model.ensemble_.target.geometries[1], "block_size": 2}
    other = (
        estimator(**TINY | options)
        .fit(X, y, eval_set=(X, y))
        .fit(X, y, eval_set=(X, y), more_rounds=1)
    )
    model.conformalize(X, y).save("run")
    for one in (gmb.load("run", device=DEVICE), gmb.load("run")):
        scores = gmb.assess_table(one, X, y).scores.model
        gmb.inspection.permutation_importance(one, X, y)
        gmb.inspection.partial_dependence(one, X, 0, values=[0.5])
        results.append([*scores, one.score(X, y), *one.predict_shift(X, 0.1)])
    np.testing.assert_allclose(*results, atol=1e-4)
    for one in (model, other):
        np.testing.assert_allclose(
            one.predict_points(X), on_the_cpu(one).predict_points(X), atol=1e-5
        )


def series():
    frame = waves(2, 60)
    model = gmb.GeoMedForecaster(horizon=3, batch_size=8, **TINY).fit(
        frame[frame.ds < "2023-02-25"]
    )

    def results(model):
        paths = model.sample_paths(frame, 2, random_state=0).to_numpy().ravel()
        scores = model.backtest(frame, refit=False).scores.model
        return [*paths, *scores, *model.predict_dist(frame).mean.flatten().tolist()]

    np.testing.assert_allclose(results(model), results(on_the_cpu(model)), rtol=1e-4)


def series_with_marks():
    frame = waves(2, 60).assign(out=lambda f: f.index % 3 == 0, w=lambda f: 1 + f.index % 2)
    model = gmb.GeoMedForecaster(horizon=3, batch_size=8, holidays="US", **TINY)
    found = model.fit(frame, sample_weight="w", censored="out").predict(frame)["mean"]
    np.testing.assert_allclose(found, on_the_cpu(model).predict(frame)["mean"], rtol=1e-4)


def censoring_and_exposure():
    years, censored = 1 + X[:, 1] ** 2, Y > 2
    for y, exposure in ((Y, None), (Y.clip(0), years), (Y.clip(0).round(), years)):
        extras = {"exposure": exposure, "censored": censored}
        model = gmb.GeoMedRegressor(**TINY).fit(X, y, **extras).conformalize(X, y, **extras)
        found = model.predict_interval(X, 0.8, exposure), model.score(X, y, **extras)
        model = on_the_cpu(model)
        np.testing.assert_allclose(found[0], model.predict_interval(X, 0.8, exposure), atol=1e-3)
        np.testing.assert_allclose(found[1], model.score(X, y, **extras), atol=1e-3)


def members_of_other_kinds():
    options = TINY | {"learner_args": None, "surrogate": "hinge"}
    model = gmb.GeoMedRegressor(learner=[Tiny, Gaussian], **options).fit(X, Y)
    np.testing.assert_allclose(
        model.predict_interval(X), on_the_cpu(model).predict_interval(X), atol=1e-4
    )
    stumps = gmb.GeoMedClassifier(learner="stump", geometry="vote", n_rounds=3).fit(X, Y > 0)
    assert stumps.score(X, Y > 0) > 0.8


def the_device_as_the_default():
    with torch.device(DEVICE):
        table = gmb.GeoMedRegressor(**TINY).fit(X, Y).predict_dist(X)
        series = gmb.GeoMedForecaster(horizon=3, **TINY).fit(waves(2, 40)).predict(waves(2, 40))
        assert (table.log_prob(table.sample()) + table.crps(Y) + table.variance).isfinite().all()
    assert series["mean"].notna().all()


def a_diverged_pilot():
    run, n_runs = pilots.run_trial, iter(range(100))

    def diverging_once(*arguments):
        if next(n_runs) == 1:
            raise gmb.NoUsableMemberError
        return run(*arguments)

    pilots.run_trial = diverging_once
    assert gmb.GeoMedRegressor(**TINY).fit(X, Y).predict(X).shape == (200,)


def the_ablation_benchmark():
    sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
    from ablation import rivals

    rows = pd.DataFrame(X, columns=[*"abc"])
    default = gmb.GeoMedRegressor(preset="fast", **TINY).fit(rows, Y)
    for _, points in rivals(default, rows, Y, rows):
        assert default.ensemble_.target.distribution(points).mean.numpy().shape == (200,)


def mixing_devices_is_noticed():
    try:
        torch.ones(2) + torch.ones(2, device=DEVICE)
    except RuntimeError:
        return
    raise AssertionError("the simulated device accepts a CPU tensor")


OTHERS = (
    series,
    series_with_marks,
    censoring_and_exposure,
    members_of_other_kinds,
    the_device_as_the_default,
    a_diverged_pilot,
    the_ablation_benchmark,
    mixing_devices_is_noticed,
)
CASES = {kind: partial(a_table, kind) for kind in KINDS} | {case.__name__: case for case in OTHERS}

if __name__ == "__main__":
    install()
    errors = dict.fromkeys(CASES, "")
    for name, case in CASES.items():
        try:
            with SecondDevice():
                case()
        except Exception:
            errors[name] = traceback.format_exc()
    print(json.dumps(errors))
