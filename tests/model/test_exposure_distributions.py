"""The distributions over an exposure, against SciPy and against their own samples."""

import numpy as np
import pytest
import torch
from scipy import stats

from gmbtorch import BinnedDistribution, Bins
from gmbtorch.distributions.amounts import AmountDistribution
from gmbtorch.distributions.counts import CountDistribution

EXPOSURES = torch.tensor([0.01, 0.5, 1, 7, 300], dtype=torch.float64)
LEVELS = [0.001, 0.05, 0.5, 0.9, 0.999]


def counts(exposure=EXPOSURES):
    """A rate of 1 or of 3, with the chances 0.25 and 0.75."""
    probs = torch.tensor([0.25, 0.75]).expand(len(exposure), -1)
    return CountDistribution(BinnedDistribution(probs, Bins([0, 2, 4], (9, 9))), exposure)


def amounts(exposure=EXPOSURES, pooling=0.3, zero=0.6):
    edges = np.linspace(0, 12, 121)
    sizes = np.diff(stats.gamma(3).cdf([*edges, np.inf]))
    probs = torch.tensor([zero, *(1 - zero) * sizes]).expand(len(exposure), -1)
    unit = BinnedDistribution(probs, Bins([0, *edges, np.inf]))
    return AmountDistribution(unit, exposure, pooling)


def test_counts_are_a_mixture_of_poisson_distributions():
    forecast, k = counts(), np.arange(2000.0)[:, None]
    low, high = (stats.poisson(rate * EXPOSURES.numpy()) for rate in (1, 3))
    masses, cdf = (0.25 * getattr(low, f)(k) + 0.75 * getattr(high, f)(k) for f in ("pmf", "cdf"))
    np.testing.assert_allclose(forecast.point_mass(k), masses, atol=1e-10)
    np.testing.assert_allclose(forecast.cdf(k + 0.5), cdf, atol=1e-7)
    np.testing.assert_allclose(forecast.variance, (masses * (k - (masses * k).sum(0)) ** 2).sum(0))
    np.testing.assert_array_equal(forecast.quantiles(LEVELS), (cdf[..., None] < LEVELS).sum(0))
    for y in (0, 2, 700):
        np.testing.assert_allclose(forecast.crps(y), ((cdf - (k >= y)) ** 2).sum(0), rtol=3e-3)
        excess = (masses * (k - y).clip(0)).sum(0)
        np.testing.assert_allclose(forecast.mean_excess(y), excess, atol=1e-5)
    assert (forecast.log_prob([[-1], [0.5]]) == -np.inf).all()


@pytest.mark.parametrize("make", [counts, amounts])
def test_the_summaries_agree_with_samples(make):
    torch.manual_seed(0)
    forecast = make(EXPOSURES[1:])
    draws, y = forecast.sample([100_000]), 1.1 * forecast.mean
    np.testing.assert_allclose(draws.mean(0), forecast.mean, rtol=0.02)
    np.testing.assert_allclose(draws.var(0), forecast.variance, rtol=0.04)
    np.testing.assert_allclose((draws <= y).double().mean(0), forecast.cdf(y), atol=0.005)
    np.testing.assert_allclose((draws - y).relu().mean(0), forecast.mean_excess(y), rtol=0.04)
    crps = (draws - y).abs().mean(0) - draws.diff(dim=0).abs().mean(0) / 2
    np.testing.assert_allclose(crps, forecast.crps(y), rtol=0.02)


def test_the_density_of_amounts_is_the_slope_of_their_cdf():
    forecast = amounts()
    y, step = forecast.icdf(0.999), 1e-6
    slope = (forecast.cdf(y + step) - forecast.cdf(y - step)) / (2 * step)
    np.testing.assert_allclose(forecast.cdf(y), 0.999)
    np.testing.assert_allclose(forecast.log_prob(y).exp(), slope, rtol=1e-3)
    np.testing.assert_allclose(forecast.log_prob(0).exp(), 0.6**EXPOSURES)


def test_an_amount_that_is_never_zero_and_does_not_pool_is_multiplied():
    found = amounts(pooling=0, zero=0).quantiles(LEVELS)
    np.testing.assert_allclose(found, EXPOSURES[:, None] * found[2])


@pytest.mark.parametrize("make", [counts, amounts])
def test_without_exposure_the_outcome_is_zero(make):
    forecast = make(torch.zeros(2).double())
    for summary in (forecast.mean, forecast.variance, forecast.quantiles(LEVELS), forecast.crps(0)):
        np.testing.assert_allclose(summary, 0, atol=1e-12)
    np.testing.assert_allclose(forecast.point_mass(0), 1)


def test_the_crps_of_a_value_below_the_lower_bound():
    uniform = BinnedDistribution(torch.ones(1), Bins([0, 6]))
    assert float(uniform.crps(-2)) == pytest.approx(5 - 1)  # E|Y + 2| less half of E|Y - Y'|.
