"""Run by test_second_device.py, in a process of its own. It prints how each case ended."""

import json
import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
from second_device import DEVICE, SecondDevice, install
from support import KINDS, QUICK, forecaster, line, waves

import gmbtorch as gmb
from gmbtorch.estimators import fitting

X, Y = line()
TINY = QUICK | {"steps_per_round": 4, "learner_args": {"width": 8, "depth": 1}}


def a_diverged_pilot():
    run, n_runs = fitting.run, iter(range(100))

    def diverging_once(*arguments):
        if next(n_runs) == 1:
            raise gmb.NoUsableMemberError
        return run(*arguments)

    fitting.run = diverging_once
    assert gmb.GeoMedRegressor(**TINY | {"preset": "balanced"}).fit(X, Y).predict(X).shape == (200,)


def a_pickle_after_cpu():
    models = [(kind(**TINY).fit(X, y), X) for kind, y in KINDS.values()]
    models.append((forecaster(steps_per_round=4).fit(waves(2, 40)), waves(2, 40)))
    for model, rows in models:
        assert str(model.ensemble_.votes.device) == DEVICE
        expected = model.predict(rows)
        model.ensemble_.cpu()
        found = pickle.loads(pickle.dumps(model)).predict(rows)
        np.testing.assert_allclose(
            *(np.asarray(t)[..., -1].astype(float) for t in (found, expected)), atol=1e-4
        )


def the_ablation_benchmark():
    sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
    from ablation import rivals

    rows = pd.DataFrame(X, columns=[*"abc"])
    for _, model, points in rivals(gmb.GeoMedRegressor(**TINY).fit(rows, Y), rows, Y, rows):
        assert model.ensemble_.target.distribution(points).mean.numpy().shape == (200,)


if __name__ == "__main__":
    install()
    errors = {}
    for case in (a_diverged_pilot, a_pickle_after_cpu, the_ablation_benchmark):
        errors[case.__name__] = ""
        try:
            with SecondDevice():
                case()
        except Exception:
            errors[case.__name__] = traceback.format_exc()
    print(json.dumps(errors))
