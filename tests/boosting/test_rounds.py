import math

import numpy as np
import pytest
import torch
from lightning import Callback
from support import Tiny, boost, share_data

import gmbtorch as gmb
from gmbtorch.maths.surrogates import SURROGATES


def member_divergences(booster, data, divergence=gmb.divergences.hellinger):
    x, truth = data.train.tensors
    return divergence(truth[:, None], booster.ensemble.member_points(x).double()).numpy()


def test_a_fixed_epsilon_runs_algorithm_1():
    data = share_data(validate=False)
    booster = boost(data, epsilon=0.25, alpha=0.6, holdout=0)
    weights, steps = np.full(200, 1 / 200), []
    for missed in (member_divergences(booster, data) > 0.25).T:
        error = weights[missed].sum()
        steps.append(math.log((1 - error) / error) + math.log(0.4 / 0.6))
        weights *= np.exp(steps[-1] * missed)
        weights /= weights.sum()
    assert len(steps) > 1
    np.testing.assert_allclose(booster.row_weights, weights)
    np.testing.assert_allclose(booster.ensemble.votes, np.array(steps) / sum(steps))


def test_the_capped_surrogate_can_drive_the_weights():
    data = share_data(validate=False)
    options = {"surrogate": "power", "reweighting": "surrogate", "holdout": 0}
    booster = boost(data, epsilon=0.35, alpha=0.55, **options)
    costs = np.minimum((member_divergences(booster, data) / 0.35) ** 2, 1)
    weights = np.exp(costs @ [r["step"] for r in booster.history if r["step"]])
    np.testing.assert_allclose(booster.row_weights, weights / weights.sum(), rtol=1e-4)
    # At the line search's optimum, the last member has no edge left under the new weights.
    assert booster.row_weights.numpy() @ costs[:, -1] == pytest.approx(0.45, abs=1e-4)


def test_the_automatic_epsilon_fixes_the_miss_rate():
    assert all(0.12 < record["miss_rate"] <= 0.15 + 1e-9 for record in boost().history)


def test_no_shrinkage_means_equal_weights_and_votes():
    booster = boost(shrinkage=0, monitor=None)
    assert booster.ensemble.votes.tolist() == [0.25] * 4
    np.testing.assert_allclose(booster.row_weights, 1 / 200)


@pytest.mark.parametrize("surrogate", [*SURROGATES, lambda div, eps: div / eps])
@pytest.mark.parametrize("geometry", ["hellinger", "tv"])
def test_learners_learn_from_every_surrogate(surrogate, geometry):
    data = share_data(steps_per_round=80)
    booster = boost(data, surrogate=surrogate, geometry=geometry, n_rounds=2)
    assert (member_divergences(booster, data).mean(0) < 0.16).all()  # A constant gets 0.28.


def test_a_perfect_member_is_the_ensemble():
    booster = boost(epsilon=1.0)
    assert booster.stop_reason == "the member of round 1 is perfect"
    assert booster.ensemble.votes.tolist() == [1]


def test_no_usable_member_is_an_error_that_names_the_cause():
    with pytest.raises(gmb.NoUsableMemberError, match=r"edge in 4 rounds.*epsilon=0.001"):
        boost(epsilon=0.001)


@pytest.mark.parametrize(("status", "factor"), [("no edge", 0), ("diverged", math.nan)])
def test_a_useless_member_is_reported_and_left_out(status, factor):
    class Spoil(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if trainer.current_epoch == 1:
                module.learner[-1].weight.data *= factor

    booster = boost(epsilon=0.25, extra=[Spoil()], n_rounds=3, monitor=None, holdout=0)
    assert [r["status"] for r in booster.history] == ["accepted", status, "accepted"]
    before, after = (record["effective_rows"] for record in booster.history[:2])
    assert after == pytest.approx(before, rel=1e-12)
    assert len(booster.ensemble.members) == 2


def test_huge_steps_keep_finite_weights_and_a_reason_to_stop():
    booster = boost(shrinkage=1e4, n_rounds=8, patience=None)
    assert booster.row_weights.sum() == pytest.approx(1)
    assert booster.stop_reason == "all 8 rounds are done"
    assert booster.ensemble(torch.randn(5, 3)).isfinite().all()


def test_stops_early_and_keeps_the_best_prefix():
    data = share_data()
    booster = boost(data, n_rounds=50, patience=2, shrinkage=3)
    scores = [record["validation_score"] for record in booster.history]
    best = 2 + int(np.argmin(scores[2:]))
    assert len(scores) == best + 3 < 50
    assert len(booster.ensemble.members) == best + 1
    x, truth = data.val.tensors
    booster.ensemble.balance = None  # It is only fitted once the members are chosen.
    assert gmb.divergences.kl(truth, booster.ensemble(x).double()).mean() == pytest.approx(
        scores[best]
    )


def test_the_tail_monitor_averages_the_worst_twentieth():
    data = share_data()
    booster = boost(data, monitor="tail", n_rounds=3)
    x, truth = data.val.tensors
    booster.ensemble.balance = None
    worst = gmb.divergences.hellinger(truth, booster.ensemble(x).double()).topk(4).values
    assert booster.history[-1]["validation_score"] == pytest.approx(worst.mean())


def test_old_members_are_not_run_again():
    calls = []

    class Counting(Tiny):
        def forward(self, x):
            calls.append(len(x))
            return super().forward(x)

    boost(learner=Counting, n_rounds=4)
    assert calls.count(80) == 4  # The validation rows, once a round.
