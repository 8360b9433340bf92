"""The booster on its own, driven by a plain loop."""

import numpy as np
import pytest
import torch
from lightning import Callback
from support import QUICK, Interrupt, Tiny, boost, line, new_trainer, python, share_data
from torch import nn
from torch.utils.data import TensorDataset

import gmbtorch as gmb
from gmbtorch.boosting.booster import Booster
from gmbtorch.boosting.config import resolve_rounds
from gmbtorch.boosting.options import BoostingOptions
from gmbtorch.data.rows import as_rows
from gmbtorch.members.spec import as_specs

N_ROWS = 300
TARGET = gmb.targets.Distributions(3)


class Lookup(nn.Module):
    """An output for each row, whose input is its number. It knows only the rows that it is told."""

    def __init__(self, in_features, out_features):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(N_ROWS, out_features))

    def forward(self, x):
        return self.logits[x[:, 0].long()]


def run(knows_all=False, failing_round=None, **options):
    """Each member memorises the rows that it may train on, up to some noise."""
    truth = torch.randn(N_ROWS, 3, generator=torch.Generator().manual_seed(0)).softmax(1)
    rows = as_rows(TensorDataset(torch.arange(N_ROWS)[:, None].float(), truth))
    config = resolve_rounds(BoostingOptions(patience=None, **options), TARGET, 1, seed=0)
    booster, specs = Booster(config, as_specs(Lookup), TARGET, rows), []
    while not booster.stop_reason:
        for spec in booster.next_block():
            is_seen = (spec.training_weights > 0)[:, None] | knows_all
            spec.member.learner.logits.data = is_seen * truth.log() + 0.1 * torch.randn(N_ROWS, 3)
            if len(specs) + 1 == failing_round:
                spec.member.learner.logits.data.zero_()
            booster.admit(spec)
            specs.append(spec)
    return booster, specs, truth


def misses(booster, truth):
    """`[rows, members]`, from the ensemble's outputs."""
    points = booster.ensemble().member_points(torch.arange(N_ROWS)[:, None].float()).double()
    errors = np.linalg.norm(truth[:, None].double().numpy() ** 0.5 - points.numpy() ** 0.5, axis=-1)
    return errors / 2**0.5 > [record["epsilon"] for record in booster.history]


def test_the_booster_needs_no_lightning(tmp_path):
    code = "import sys, gmbtorch.boosting.descent; assert 'lightning' not in sys.modules"
    done = python("-c", code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_misses_on_held_out_rows_change_no_training_weight():
    booster, specs, truth = run(n_rounds=4, shrinkage=1)
    fold = specs[0].held_out
    assert misses(booster, truth)[fold, 0].mean() > 0.9
    np.testing.assert_allclose(specs[3].weights[fold], 1 / N_ROWS)
    assert specs[3].weights.max() > 4 * specs[3].weights.min()

    # Members that happen to be right about the fold leave the same weights behind.
    lucky, lucky_specs, _ = run(n_rounds=4, shrinkage=1, knows_all=True)
    assert misses(lucky, truth)[fold, 0].mean() < 0.4
    for spec, lucky_spec in zip(specs, lucky_specs, strict=True):
        assert spec.weights.equal(lucky_spec.weights)


def test_after_a_member_without_an_edge_the_next_trains_on_the_weights_that_judge_it():
    booster, specs, _ = run(n_rounds=4, epsilon=0.05, failing_round=2)
    failed = [record["status"] for record in booster.history].index("no edge")
    fold = specs[0].held_out
    assert specs[failed].weights[fold].sum() == pytest.approx(0.1)
    assert specs[failed + 1].weights[fold].sum() > 0.15


@pytest.mark.parametrize("block_size", [1, 2, 5])
def test_steps_and_the_bound_count_every_miss_whatever_the_block(block_size):
    booster, specs, truth = run(n_rounds=5, shrinkage=1, block_size=block_size)
    weights, product = np.full(N_ROWS, 1 / N_ROWS), 1
    for missed, record in zip(misses(booster, truth).T, booster.history, strict=True):
        error = weights[missed].sum()
        assert record["step"] == pytest.approx(np.log((1 - error) / error * 0.3 / 0.7))
        weights = weights * np.exp(record["step"] * (missed - 0.3))
        product, weights = product * weights.sum(), weights / weights.sum()
    certificate = booster.ensemble().certificate
    assert certificate.margin_bound <= certificate.product_bound == pytest.approx(product)
    for number, spec in enumerate(specs[1:], start=1):
        assert spec.weights.equal(specs[number - 1].weights) == bool(number % block_size)


@pytest.mark.parametrize(("n_rounds", "n_folds"), [(1, 1), (2, 1), (3, 1), (5, 1), (6, 2), (8, 2)])
def test_calibration_uses_medians_of_three_members_that_never_saw_the_row(n_rounds, n_folds):
    booster, specs, truth = run(n_rounds=n_rounds, shrinkage=0)
    expected, rows = [], []
    for group in (specs[3 * fold : 3 * fold + 3] for fold in range(n_folds)):
        rows.append(group[0].held_out)
        assert not any(spec.training_weights[rows[-1]].any() for spec in group)
        logits = torch.stack([spec.member.learner.logits[rows[-1]] for spec in group], dim=1)
        expected.append(gmb.geometric_median(logits.softmax(-1)))
    points, y, _ = booster.out_of_fold()
    torch.testing.assert_close(points, torch.cat(expected))
    assert y.equal(truth[torch.cat(rows)])


def test_one_fresh_member_does_not_calibrate_its_warm_successors():
    booster, _, _ = run(n_rounds=4, start="warm")
    assert booster.out_of_fold() is None
    assert booster.ensemble().sharpness == 1


def test_a_diverged_member_harms_no_other_of_its_block():
    class Spoil(gmb.BoostingModule):
        def start_block(self, block):
            super().start_block(block)
            self.learner[1][0].weight.data.fill_(torch.nan)

    callback = gmb.GeoMedBoost(n_rounds=3, block_size=3, random_state=0)
    module = Spoil(Tiny, target=gmb.targets.Distributions(4), learning_rate=0.03)
    new_trainer(callback).fit(module, datamodule=share_data())
    assert [record["status"] for record in callback.history] == ["accepted", "diverged", "accepted"]
    assert callback.history[-1]["mean_divergence"] < 0.2


def test_an_epoch_trains_a_block_whose_members_keep_to_their_own_rows():
    drawn = {}

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            for place, part in enumerate(batch.chunk(4 if trainer.current_epoch == 0 else 1)):
                drawn.setdefault((trainer.current_epoch, place), set()).update(
                    part.row_numbers.tolist()
                )

    callback = boost(share_data(validate=False), extra=[Watch()], n_rounds=5, block_size=4)
    assert list(drawn) == [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0)]
    unseen = [set(range(200)) - rows for rows in drawn.values()]
    assert unseen[0] == unseen[1] == unseen[2] != unseen[3] == unseen[4]
    assert [len(rows) for rows in unseen] == [20] * 5
    assert all(record["mean_divergence"] < 0.2 for record in callback.history)


def test_a_fit_in_blocks_learns_and_resumes_exactly(tmp_path):
    X, y = line()
    model = gmb.GeoMedRegressor(**QUICK | {"n_rounds": 5, "block_size": 3})
    expected = model.fit(X, y).predict(X)
    assert model.score(*line(seed=1)) > 0.85
    with pytest.raises(InterruptedError):
        model.fit(X, y, callbacks=[Interrupt(2)], checkpoint_dir=tmp_path)
    model.fit(X, y, callbacks=[Interrupt(1)], checkpoint_dir=tmp_path)
    np.testing.assert_array_equal(model.predict(X), expected)
