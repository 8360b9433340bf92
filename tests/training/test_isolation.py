"""A fit depends on its own data, code and options, and on nothing else around it."""

import itertools
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gmbtorch.recipes import digits_cnn
from lightning import Callback
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only
from support import QUICK, Interrupt, Tiny, boost, forecaster, line, python, waves
from torch import nn

import gmbtorch as gmb

X, Y = line()
SMALL = QUICK | {"n_rounds": 2, "steps_per_round": 10}
BATCH_JOB = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_JOB_NAME": "fit", "SLURM_JOB_ID": "7"}
TWO_PROCESSES = (
    "-m gmbtorch.train --data builtin:diabetes --target progression --preset fast --devices 2 "
    "--accelerator cpu --out run"
)

pytestmark = pytest.mark.filterwarnings("ignore:.*is of other data or options")


def scaled(factor):
    """A class whose name and layers are the same for any factor."""

    class Scaled(nn.Linear):
        def forward(self, x):
            return factor * super().forward(x)

    return Scaled


@pytest.mark.parametrize(
    ("first", "second"),
    [
        [{"learner": Tiny, "learner_args": {"activation": kind}} for kind in (nn.ReLU, nn.GELU)],
        [{"learner": scaled(factor)} for factor in (1, 2)],
        [{"surrogate": partial(lambda n, d, eps: (d / eps) ** n, power)} for power in (1, 2)],
    ],
    ids=["argument", "edited class", "surrogate"],
)
def test_a_checkpoint_is_resumed_only_by_the_same_code(first, second, tmp_path):
    gmb.GeoMedRegressor(**SMALL | first).fit(X, Y, checkpoint_dir=tmp_path)
    model = gmb.GeoMedRegressor(**SMALL | second)
    expected = model.fit(X, Y).predict(X)
    np.testing.assert_array_equal(model.fit(X, Y, checkpoint_dir=tmp_path).predict(X), expected)
    model.fit(X, Y, checkpoint_dir=tmp_path, callbacks=[Interrupt(1)])
    np.testing.assert_array_equal(model.predict(X), expected)


def test_the_callback_refuses_the_checkpoint_of_another_learner(tmp_path):
    boost(n_rounds=1, checkpoint=tmp_path / "last.ckpt")
    with pytest.raises(ValueError, match="checkpoint is of another learner"):
        boost(learner=partial(Tiny, activation=nn.GELU), ckpt_path=tmp_path / "last.ckpt")


def test_more_rounds_never_repeat_a_member_that_was_pruned(tmp_path, monkeypatch):
    # Each further member scores worse, so only the first three are kept.
    scores = itertools.count()
    monkeypatch.setattr("gmbtorch.boosting.booster.validation_score", lambda *_: next(scores))
    trained = []

    class Noting(Callback):
        def on_train_epoch_start(self, trainer, module):
            booster = trainer.callbacks[0].booster
            if len(booster.history) >= len(booster.earlier.members):
                trained.append(module.learner[0].weight.sum().item())

    options = SMALL | {"n_rounds": 8, "patience": None, "shrinkage": 3.0, "learner": Tiny}
    model = gmb.GeoMedRegressor(**options).fit(X, Y, callbacks=[Noting()])
    assert len(model.ensemble_.members) == 3
    for _ in range(2):
        model.save(tmp_path)
        model = gmb.load(tmp_path, learner=Tiny).fit(X, Y, more_rounds=2, callbacks=[Noting()])
    assert len(set(trained)) == len(trained) == 12


@pytest.mark.parametrize("folder", ["~/ck", "http_latency", "runs [1]"])
def test_a_checkpoint_dir_is_a_plain_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    model = gmb.GeoMedRegressor(**SMALL)
    with pytest.raises(InterruptedError):
        model.fit(X, Y, checkpoint_dir=folder, callbacks=[Interrupt(2)])
    model.fit(X, Y, checkpoint_dir=folder, callbacks=[Interrupt(1)])
    assert [file.parent for file in tmp_path.rglob("*.ckpt")] == [
        Path(folder).expanduser().resolve()
    ]


def test_a_path_that_lightning_would_cut_short_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot hold '::'"):
        gmb.GeoMedRegressor(**SMALL).fit(X, Y, checkpoint_dir=tmp_path / "notes::run")
    assert not list(tmp_path.iterdir())


def test_a_fit_under_slurm_ignores_a_foreign_checkpoint_and_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hpc_ckpt_1.ckpt").write_text("someone else's")
    for name, value in (BATCH_JOB | {"SLURM_PROCID": "1", "WORLD_SIZE": "4"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # As Lightning would have read it on import.
    variables = dict(os.environ)
    gmb.GeoMedRegressor(**SMALL).fit(X, Y, logger=CSVLogger("logs"))
    assert len(pd.read_csv(next(Path("logs").rglob("metrics.csv")))) == 2
    assert (dict(os.environ), rank_zero_only.rank) == (variables, 1)


@pytest.mark.slow
def test_two_devices_in_a_batch_job_without_srun_are_two_processes(tmp_path):
    arguments = f"{TWO_PROCESSES} --n_rounds 1 --steps_per_round 5 --callbacks"
    noting = '[{"class_path":"support.NoteProcess"}]'
    done = python(*arguments.split(), noting, cwd=tmp_path, **BATCH_JOB)
    assert done.returncode == 0, done.stderr
    assert sorted(file.name for file in tmp_path.glob("*.pid")) == ["0.pid", "1.pid"]


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and not re.search(r"State:\s+Z", status.read_text())


def wait_until(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)
    return False


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc").exists(), reason="reads /proc")
def test_sigterm_to_the_first_process_ends_the_second_before_they_have_met(tmp_path):
    first = python(*TWO_PROCESSES.split(), cwd=tmp_path, wait=False)
    children = Path(f"/proc/{first.pid}/task/{first.pid}/children")

    def ranks():
        commands = {pid: Path(f"/proc/{pid}/cmdline") for pid in children.read_text().split()}
        return [int(pid) for pid, command in commands.items() if "--devices" in command.read_text()]

    assert wait_until(ranks)
    (second,) = ranks()
    first.terminate()
    has_ended = wait_until(lambda: not is_running(second))
    if not has_ended:
        os.kill(second, signal.SIGKILL)
    assert (first.wait(), has_ended) == (-signal.SIGTERM, True)


def test_seeded_paths_are_the_same_from_several_threads(daily):
    def sample(seed):
        return daily.sample_paths(waves(), 500, random_state=seed % 2)

    alone = [sample(0), sample(1)]
    with ThreadPoolExecutor(4) as pool:
        for seed, paths in enumerate(pool.map(sample, range(16))):
            pd.testing.assert_frame_equal(paths, alone[seed % 2])


def test_seeded_fits_are_the_same_from_several_threads():
    def fit(_):
        return gmb.GeoMedRegressor(**SMALL).fit(X, Y).predict(X)

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_allclose(list(pool.map(fit, range(3))), [fit(0)] * 3, atol=1e-4)


def test_seeded_forecasters_are_the_same_from_several_threads():
    def fit(_):
        return forecaster(**SMALL).fit(waves(2, 60)).predict(waves(2, 60))["mean"]

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_allclose(list(pool.map(fit, range(3))), [fit(0)] * 3, rtol=1e-5)


def test_a_cpu_fit_seeds_no_gpu(monkeypatch):
    seeds = []
    for name in ("manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, seeds.append)
    gmb.GeoMedRegressor(**SMALL).fit(X, Y)
    assert seeds == []


def test_the_callbacks_examples_stay_off_apples_gpu(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    digits_cnn.main(str(tmp_path), n_rounds=1, steps_per_round=5)
    assert "Test accuracy" in capsys.readouterr().out
    manual = (Path(__file__).parents[2] / "docs/learners.md").read_text("utf-8")
    assert re.search(r"lightning\.Trainer\([^)]*accelerator=", manual)
