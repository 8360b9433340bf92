import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar

from gmbtorch.maths import steps
from gmbtorch.maths.geometry import GEOMETRIES
from gmbtorch.maths.surrogates import SURROGATES, check_surrogate, surrogate_cost


@pytest.mark.parametrize("surrogate", ["log", *SURROGATES])
@pytest.mark.parametrize("name", ["hellinger", "tv", "kl", "l2", "l1"])
@pytest.mark.parametrize("concentration", [0.1, 1, 300])
def test_surrogates_dominate_the_miss_indicator(surrogate, name, concentration):
    rng, geometry = np.random.default_rng(0), GEOMETRIES[name]
    truth, prediction = torch.tensor(rng.dirichlet(np.full(3, concentration), size=(2, 2000)))
    divergence = geometry.divergence(truth, prediction)
    for epsilon in np.quantile(divergence, [0.01, 0.3, 0.7, 0.99]):
        cost = surrogate_cost(surrogate, geometry, truth, prediction, epsilon)
        assert (cost >= (divergence > epsilon).double()).all()


def test_the_log_surrogate_dominates_a_wrong_vote():
    prediction = torch.tensor(np.random.default_rng(0).dirichlet(np.ones(3), 2000))
    truth = torch.eye(3).double()[torch.randint(3, (2000,))]
    cost = surrogate_cost("log", GEOMETRIES["vote"], truth, prediction, 1.0)
    torch.testing.assert_close(cost, -(prediction * truth).sum(1).log2())
    assert (cost >= GEOMETRIES["vote"].divergence(truth, prediction)).all()


def test_a_custom_surrogate_is_checked():
    check_surrogate(lambda divergence, epsilon: divergence / epsilon, 0.1)
    with pytest.raises(ValueError, match="at least 1 beyond epsilon"):
        check_surrogate(lambda divergence, epsilon: divergence, 0.1)
    with pytest.raises(ValueError, match="differentiable"):
        check_surrogate(lambda divergence, epsilon: (divergence > epsilon).double(), 0.1)


@pytest.mark.parametrize("alpha", [0.5, 0.7])
@pytest.mark.parametrize("seed", range(3))
def test_steps_minimise_the_potential(alpha, seed):
    rng = np.random.default_rng(seed)
    weights, costs = rng.dirichlet(np.ones(200)), rng.random(200) ** 5
    log_weights, missed = torch.tensor(weights).log(), costs > 0.5

    def reference(costs):
        return minimize_scalar(lambda step: weights @ np.exp(step * (costs - 1 + alpha))).x

    found = steps.line_search(log_weights, torch.tensor(costs), alpha)
    assert found == pytest.approx(reference(costs), abs=1e-6)
    closed_form = steps.indicator_step(log_weights, torch.tensor(missed), alpha)
    assert closed_form == pytest.approx(reference(missed), abs=1e-6)


@pytest.mark.parametrize(("n_missed", "expected"), [(0, math.inf), (4, 0), (10, 0)])
def test_perfect_and_edgeless_members(n_missed, expected):
    log_weights, missed = torch.zeros(10).double().log_softmax(0), torch.arange(10) < n_missed
    assert steps.indicator_step(log_weights, missed, 0.7) == expected
    assert steps.line_search(log_weights, missed.double(), 0.7) == expected


def test_weights_survive_huge_steps():
    log_weights = torch.zeros(4).double().log_softmax(0)
    costs = torch.tensor([1.0, 0, 0, 0]).double()
    for _ in range(100):
        log_weights, _ = steps.reweight(log_weights, costs, 500.0, 0.7)
    assert log_weights.isfinite().all()
    assert steps.reweight(log_weights, 1 - costs, 50_000.0, 0.7)[0].exp() == pytest.approx(
        [0.25] * 4
    )


def test_weighted_quantile_matches_numpy():
    values, weights = np.random.default_rng(0).random((2, 50))
    found = steps.weighted_quantile(torch.tensor(values), torch.tensor(weights), 0.85)
    expected = np.quantile(values, 0.85, weights=weights, method="inverted_cdf")
    assert expected < found < values[values > expected].min()
