"""Small data and learners that the tests share."""

import os
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import gmbtorch as gmb

QUICK = {"preset": "fast", "n_rounds": 3, "steps_per_round": 40, "random_state": 0}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


class Tiny(nn.Sequential):
    def __init__(self, in_features, out_features, width=16, activation=nn.Tanh):
        super().__init__(
            nn.Linear(in_features, width),
            nn.BatchNorm1d(width),
            activation(),
            nn.Dropout(0.05),
            nn.Linear(width, out_features),
        )


class Gaussian(nn.Module):
    """A frozen model that gives only a CDF. It is about right for `line`."""

    def __init__(self, in_features, out_features, slope=2.0):
        super().__init__()
        self.register_buffer("slope", torch.tensor(slope))

    def predict_cdf(self, x, values):
        return torch.special.ndtr((values - self.slope * x[:, :1]) / 0.6)


def line(n=200, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, 2 * X[:, 0] + rng.normal(0, 0.5, n)


def shares(n=200, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, 3))
    weights = np.exp(np.column_stack([X[:, 0], X[:, 1] * X[:, 2], -X[:, 1], np.zeros(n)]))
    return X, weights / weights.sum(axis=1, keepdims=True)


KINDS = {
    "outcomes": (gmb.GeoMedRegressor, line()[1]),
    "distributions": (gmb.GeoMedSimplexRegressor, shares()[1]),
    "labels": (gmb.GeoMedClassifier, shares()[1].argmax(axis=1)),
    "vectors": (gmb.GeoMedVectorRegressor, np.log(shares()[1][:, :3])),
}


def crps_before_balance(model, X, y):
    """The CRPS of the sharpened median, which is what the rounds are validated by."""
    ensemble = model.ensemble_
    median = gmb.geometric_median(torch.from_numpy(model.predict_members(X)), ensemble.votes)
    points = ensemble.target.sharpen(median, ensemble.sharpness)
    return ensemble.target.distribution(points).crps(y).mean().item()


def share_data(n=200, validate=True, **options):
    def dataset(n, seed):
        X, P = shares(n, seed)
        return TensorDataset(torch.from_numpy(X).float(), torch.from_numpy(P))

    val = dataset(80, 1) if validate else None
    return gmb.BoostingData(dataset(n, 0), val, **{"steps_per_round": 40} | options)


def new_trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    defaults = quiet | {"max_epochs": -1, "accelerator": "cpu", "enable_model_summary": False}
    return lightning.Trainer(callbacks=list(callbacks), **defaults | options)


def boost(data=None, learner=Tiny, target=None, extra=(), ckpt_path=None, trainer=None, **options):
    """Run the bare callback, by default on `shares`."""
    booster = gmb.GeoMedBoost(**{"n_rounds": 4, "random_state": 0} | options)
    target = target or gmb.targets.Distributions(4)
    module = gmb.BoostingModule(learner, target=target, learning_rate=0.03)
    new_trainer(booster, *extra, **trainer or {}).fit(
        module, datamodule=data or share_data(), ckpt_path=ckpt_path, weights_only=True
    )
    return booster


class Interrupt(lightning.Callback):
    """Fails a few steps into a round."""

    def __init__(self, in_round, error=InterruptedError):
        self.in_round, self.error = in_round, error

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if trainer.current_epoch == self.in_round - 1 and batch_idx == 3:
            raise self.error


class NoTraining(lightning.Callback):
    def on_train_batch_start(self, *_):
        pytest.fail("training started")


def waves(n_series=6, length=200, season=7, noise=0.5, seed=0, **times):
    """A long frame of noisy sine waves at several scales; daily, unless `times` say otherwise."""
    rng = np.random.default_rng(seed)
    ds = pd.date_range(**{"start": "2023-01-02", "periods": length} | times)
    phases = 2 * np.pi * (np.arange(length) / season + rng.random((n_series, 1)))
    y = (10 + 3 * np.sin(phases) + rng.normal(0, noise, phases.shape)) * 2 ** rng.normal(
        size=(n_series, 1)
    )
    frames = (pd.DataFrame({"unique_id": f"s{k}", "ds": ds, "y": y[k]}) for k in range(n_series))
    return pd.concat(frames, ignore_index=True)


def forecaster(horizon=7, **options):
    return gmb.GeoMedForecaster(horizon=horizon, **QUICK | {"batch_size": 32} | options)


def run(command, arguments):
    """Run a command's module in this process."""
    command.main(arguments.split() if isinstance(arguments, str) else arguments)


def python(*arguments, cwd, wait=True, **variables):
    """Run a new interpreter on one thread, with these environment variables too."""
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    variables = {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"} | variables
    command = [sys.executable, *map(str, arguments)]
    options = {"cwd": cwd, "env": os.environ | variables, "text": True}
    if not wait:
        return subprocess.Popen(command, **options)
    return subprocess.run(command, capture_output=True, timeout=300, **options)


class NoteProcess(lightning.Callback):
    """Each process that trains leaves a file."""

    def on_train_start(self, trainer, module):
        Path(f"{trainer.global_rank}.pid").write_text(str(os.getpid()))
