"""Run by test_prediction_on_device.py, in a process of its own, on the saved models that it names.

It prints each model's host syncs, and how far its forecasts are from those of the CPU.
"""

import json
import sys

import numpy as np
from second_device import DEVICE, SecondDevice, counting_syncs, install

import gmbtorch as gmb


def forecasts(model, X):
    if isinstance(model, gmb.GeoMedRegressor):
        return model.predict_quantiles(X, [0.05, 0.5, 0.95])
    return getattr(model, "predict_proba", model.predict)(X)


if __name__ == "__main__":
    X = np.random.default_rng(1).normal(0, 0.7, (100_000, 3))
    X[::500, 0] = 6  # Beyond the range.
    X[::700, 1] = np.nan  # Unknown, also in some of those rows.
    compared = slice(None, None, 50)
    on_cpu = {name: forecasts(gmb.load(name), X[compared]) for name in sys.argv[1:]}
    install()
    results = {}
    with SecondDevice():
        for name, expected in on_cpu.items():
            model = gmb.load(name, device=DEVICE)
            with counting_syncs() as syncs:
                found = forecasts(model, X)
            results[name] = {"syncs": syncs, "error": np.abs(found[compared] - expected).max()}
    print(json.dumps(results))
