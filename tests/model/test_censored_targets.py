"""The loss and the scores of censored rows, which tables and series share."""

import math

import numpy as np
import pytest
import torch

from gmbtorch.boosting.config import resolve_rounds
from gmbtorch.boosting.options import BoostingOptions
from gmbtorch.boosting.weights import RowWeights
from gmbtorch.data.observations import Observations
from gmbtorch.maths.geometry import get_geometry
from gmbtorch.model.calibration import fit_sharpness
from gmbtorch.targets import Outcomes, Steps

HELLINGER = get_geometry("hellinger")


def censor(values, bounds):
    return Observations(values.minimum(bounds), values >= bounds).pack()


@pytest.fixture(scope="module")
def law():
    """A target, a point, and outcomes that are drawn from that point, of which 40% are censored."""
    torch.manual_seed(0)
    target = Outcomes.from_values(
        np.random.default_rng(0).normal(size=2000), n_bins=16, smooth_bell=False
    )
    point = torch.tensor(target.masses)
    values = target.distribution(point).sample([40_000])
    return target, point, censor(values, 0.36 + torch.randn(40_000).double())


def test_a_censored_row_scores_the_mass_from_its_bound_on():
    target = Outcomes([0, 0, 2, 2, 6], (9, 9), [0.25] * 4, [0, 0.3, 0.6, 1])
    points = torch.tensor([[0.1, 0.2, 0.3, 0.4]]).expand(5, -1)
    y = Observations(torch.tensor([0.0, 1, 2, 3, 2]), torch.tensor([1, 1, 1, 1, 0])).pack()
    expected = -np.log([1, 0.8, 0.7, 0.3, 0.3])
    np.testing.assert_allclose(target.score("log", points, y), expected, atol=1e-6)
    np.testing.assert_allclose(target.selection_score(points, y), expected, atol=1e-6)
    np.testing.assert_allclose(target.complete(points, y)[1], [0, 1 / 8, 3 / 8, 4 / 8], atol=1e-6)


def test_the_loss_is_the_usual_one_if_no_row_is_censored(law):
    target, _, y = law
    points, values = torch.randn(50, 2, target.d).softmax(-1), y[:50, 0]
    packed = Observations(values, torch.zeros(50)).pack()
    usual = target.log_loss(points, values, HELLINGER)
    torch.testing.assert_close(target.log_loss(points, packed, HELLINGER), usual)


def test_descending_the_loss_finds_the_true_distribution(law):
    target, point, y = law
    logits = torch.zeros(target.d, requires_grad=True)
    optimiser = torch.optim.Adam([logits], lr=0.1)
    for step, batch in enumerate(y.repeat(5, 1).split(1000)):
        optimiser.param_groups[0]["lr"] = 0.15 * (1 - step / 200)
        optimiser.zero_grad()
        target.log_loss(logits.softmax(0).expand(1000, 1, -1), batch, HELLINGER).backward()
        optimiser.step()
    assert (logits.softmax(0) - point).cumsum(0).abs().max() < 0.01


@pytest.mark.parametrize("distortion", [0.7, 1.0, 1.5])
def test_calibration_undoes_a_wrong_width(law, distortion):
    target, point, y = law
    points = target.sharpen(point, distortion).expand(10_000, -1)
    found = fit_sharpness(target, points, y[:10_000], torch.ones(10_000).double())
    assert found * distortion == pytest.approx(1, abs=0.04)


def test_a_step_that_is_censored_on_a_bound():
    target = Steps.from_values(torch.tensor([-math.inf, math.inf, *range(-3, 4)]), 1, 8)
    points = target(torch.zeros(2, target.out_features))
    y = Observations(torch.tensor([-math.inf, math.inf]), torch.ones(2)).pack()
    chances = (-target.score("log", points, y)).exp()
    np.testing.assert_allclose(chances, [1, points[1, -1]], rtol=1e-5)


def test_reweighting_leaves_censored_rows_alone(law):
    config = resolve_rounds(BoostingOptions(shrinkage=1.0), law[0], 1, 0)
    is_censored, equal = torch.arange(100) < 40, torch.full([100], 0.01).double().log()
    weights = RowWeights(equal.masked_fill(is_censored, -math.inf).log_softmax(0), equal)
    errors = torch.linspace(0, 1, 100).double()[:, None]
    assert weights.update(errors, torch.arange(0), config).status == "accepted"
    training = weights.log_training_weights.exp()
    np.testing.assert_allclose(training[is_censored], 0.01)
    assert float(training.sum()) == pytest.approx(1)
    assert training[-1] > 0.015
