"""Two gloo processes on loopback."""

from pathlib import Path

import pytest
import torch
from support import Tiny, line, python, shares

import gmbtorch as gmb

HERE = Path(__file__).parent

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By name, what each of the two processes ended with."""
    folder = tmp_path_factory.mktemp("ranks")
    for stage, status in [("start", -9), ("resume", 0)]:
        done = python(HERE / "two_ranks.py", stage, cwd=folder)
        assert done.returncode == status, done.stderr
    names = "five", "whole", "resumed", "noisy", "mixed", "mixed resumed"
    return {name: [torch.load(folder / f"{name}-{rank}.pt") for rank in (0, 1)] for name in names}


def assert_same(one, other):
    assert one["history"] == other["history"]
    for key in ("state", "weights"):
        torch.testing.assert_close(one[key], other[key], atol=0, rtol=0)


@pytest.mark.parametrize("name", ["five", "whole", "mixed"])
def test_the_processes_draw_their_own_batches_and_end_with_one_ensemble(runs, name):
    first, second = runs[name]
    assert_same(first, second)
    assert not first["drawn"].equal(second["drawn"])


def test_the_first_process_decides_on_pilots_stopping_and_calibration(runs):
    first, second = runs["noisy"]
    assert first["history"] == second["history"]
    torch.testing.assert_close(first["state"], second["state"], atol=0, rtol=0)


def test_five_rows_are_each_scored_once(runs):
    first, second = runs["five"]
    assert (first["scored"], second["scored"]) == ((0, 1, 2), (3, 4))
    assert first["certified"] == len(first["weights"]) == 5


def test_the_weights_are_those_of_one_process_scoring_the_same_members(runs):
    run, (X, P) = runs["whole"][1], map(torch.from_numpy, shares(101))
    log_weights = torch.zeros(101).double()
    for t, record in enumerate(run["history"]):
        member, prefix = Tiny(3, 4).eval(), f"members.{t}."
        member.load_state_dict(
            {k.removeprefix(prefix): v for k, v in run["state"].items() if prefix in k}
        )
        points = gmb.targets.Distributions(4)(member(X.float())).double()
        log_weights += (gmb.divergences.hellinger(P, points) > record["epsilon"]).double() * record[
            "step"
        ]
    torch.testing.assert_close(run["theorem weights"], log_weights.softmax(0), atol=1e-12, rtol=0)


def test_a_killed_run_resumes_to_the_same_ensemble(runs):
    assert len(runs["resumed"][0]["drawn"]) < len(runs["whole"][0]["drawn"]) / 2
    for resumed in runs["resumed"]:
        assert_same(resumed, runs["whole"][0])


def test_blocks_of_different_learners_resume_to_the_same_ensemble(runs):
    assert [record["learner"] for record in runs["mixed"][0]["history"]] == ["Tiny", "mlp", "Tiny"]
    assert len(runs["mixed resumed"][0]["drawn"]) < len(runs["mixed"][0]["drawn"]) / 2
    for resumed in runs["mixed resumed"]:
        assert_same(resumed, runs["mixed"][0])


def test_the_train_command_writes_the_same_one_model_by_itself_and_under_torchrun(tmp_path):
    X, y = line()
    (tmp_path / "line.csv").write_text(
        "x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(X[:, 0], y, strict=True))
    )
    train = "-m gmbtorch.train --data line.csv --target y --steps_per_round 20 --n_rounds 2"
    loopback = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 {loopback}"
    for command in (f"{train} --devices 2 --out own", f"{torchrun} {train} --out launched"):
        done = python(*command.split(), "--accelerator", "cpu", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("Saved 2 members") == 1
    own, launched = (tmp_path / name / "model.safetensors" for name in ("own", "launched"))
    assert own.read_bytes() == launched.read_bytes()
    assert len(list(own.parent.iterdir())) == 5
