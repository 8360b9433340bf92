"""A block of members on a GPU: stacked, and without waiting for the device."""

import copy
import json
from pathlib import Path

import pytest
import torch
from support import DEVICES, KINDS, QUICK, line, python, waves

import gmbtorch as gmb
from gmbtorch.boosting.soap import Soap
from gmbtorch.estimators.hardware import for_size
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.learners import PeriodicMLP, SeasonalMLP
from gmbtorch.members.stacking import stacked_outputs
from gmbtorch.training.callback import RoundWatcher

only_cuda = pytest.mark.parametrize("device", DEVICES[1:])


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    script = Path(__file__).with_name("steps_on_second_device.py")
    done = python(script, cwd=tmp_path_factory.mktemp("steps"))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "series"])
def test_a_simulated_device_trains_three_members_as_one_without_a_sync(counts, kind):
    assert counts[kind] == {"syncs": {}, "steps": 22, "stacked": [3]}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["table", "series"])
def test_stacked_learners_get_the_outputs_and_gradients_that_they_get_alone(device, kind):
    def make():
        if kind == "table":
            return PeriodicMLP(4, 6, width=5, dropout=0)
        return SeasonalMLP(4, 6, context=8, horizon=2, season=2, width=6, dropout=0)

    alone = torch.nn.ModuleList(make() for _ in range(3)).to(device, torch.float64)
    for parameter in alone.parameters():  # A layer of zeros would hide the others.
        parameter.data.normal_(std=0.3)
    stacked = copy.deepcopy(alone)
    shape = (3, 50, 4) if kind == "table" else (3, 50, 10, 4)
    x = torch.randn(shape, dtype=torch.float64, device=device)
    expected = torch.stack([learner(own) for learner, own in zip(alone, x, strict=True)])
    found = stacked_outputs(stacked, x, shared_input=False)
    (expected.sin().sum() + found.sin().sum()).backward()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*([p.grad for p in one.parameters()] for one in (stacked, alone)))


@pytest.mark.parametrize("device", DEVICES)
def test_stacked_parameters_take_the_steps_that_they_take_alone(device):
    shapes = [(5, 5), (5,), (2, 3, 4)] * 3
    alone = [torch.zeros(shape, dtype=torch.float64, device=device) for shape in shapes]
    stacked = copy.deepcopy(alone)
    optimisers = Soap(alone, 0.1, 0.1), Soap(stacked, 0.1, 0.1, stack=True)
    for _ in range(25):
        for one, other in zip(alone, stacked, strict=True):
            one.grad = other.grad = torch.randn_like(one)
        for optimiser in optimisers:
            optimiser.step()
    assert alone[0].norm() > 1
    torch.testing.assert_close(stacked, alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "n_rows", "expected"),
    [
        ({}, 1000, "cpu"),
        ({}, 100_000, "cuda"),
        ({"accelerator": "cuda"}, 1000, "cuda"),
        ({"learner": torch.nn.Linear}, 1000, "cuda"),
        ({"devices": [1]}, 1000, "cuda"),
    ],
    ids=["small", "large", "asked", "own learner", "named GPU"],
)
def test_auto_keeps_only_a_small_job_on_the_cpu(options, n_rows, expected):
    hardware = {"accelerator": "cuda", "strategy": "auto", "precision": "32-true"}
    assert for_size(hardware, EstimatorOptions(**options), n_rows)["accelerator"] == expected


@only_cuda
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_gpu_scores_as_the_cpu_does(device, precision):
    (X, y), (X_new, y_new) = line(2000), line(2000, seed=1)
    on_gpu = gmb.GeoMedRegressor(accelerator=device, precision=precision, random_state=0)
    on_cpu = gmb.GeoMedRegressor(accelerator="cpu", random_state=0)
    found, expected = (m.fit(X, y).predict_dist(X_new).crps(y_new).mean() for m in (on_gpu, on_cpu))
    assert on_gpu.ensemble_.votes.is_cuda
    assert found == pytest.approx(expected, rel=0.03)


@only_cuda
@pytest.mark.parametrize("kind", ["table", "series"])
def test_a_gpu_never_waits_within_an_epoch(device, kind):
    class ForbidSyncs(RoundWatcher):
        steps = 0

        def on_train_batch_end(self, trainer, *_):
            self.steps += 1
            torch.cuda.set_sync_debug_mode("default" if trainer.is_last_batch else "error")

    options, watcher = QUICK | {"accelerator": device, "holdout": 0}, ForbidSyncs()
    try:
        if kind == "table":
            gmb.GeoMedRegressor(**options).fit(*line(), callbacks=[watcher])
        else:
            gmb.GeoMedForecaster(horizon=7, **options).fit(waves(), callbacks=[watcher])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert watcher.steps == QUICK["steps_per_round"]
