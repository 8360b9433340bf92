"""The predictive distribution, against the empirical law of its own samples."""

import numpy as np
import pytest
import scoringrules
import torch
from scipy.integrate import trapezoid

import gmbtorch as gmb
from gmbtorch.distributions.copula import Copula
from gmbtorch.distributions.scaled import Scaling, SeriesDistribution


@pytest.fixture(params=[True, False])
def law(request):
    """Two steps of an unbounded series, a share and a count."""
    edges = torch.linspace(-3, 3, 121)
    body = gmb.BinnedDistribution(torch.rand(3, 2, 120), gmb.Bins(edges))
    column = lambda *values: torch.tensor(values).double()[:, None]  # noqa: E731
    limits = (column(-np.inf, 0, 0), column(np.inf, 1, np.inf), column(0, 0, 1).bool())
    scaling = Scaling(
        column(5, 0.4, 2).expand(3, 2),
        column(2, 0.3, 1.5),
        *limits,
        column(9, 9, 9),
        column(1, 1, 1),
    )
    correlation = torch.tensor([[1, 0.6], [0.6, 1]]).double()
    copula = Copula(correlation, column(0.8, -0.5, 0), torch.zeros(3).long())
    return SeriesDistribution(
        body, torch.rand(3, 2, 2) / 5, scaling, copula, exact_ends=request.param
    )


def test_moments_masses_and_scores_match_the_samples(law):
    samples = law.sample([100_000])
    np.testing.assert_allclose(law.mean, samples.mean(0), atol=0.04)
    np.testing.assert_allclose(law.variance, samples.var(0), rtol=0.03)
    for value in (-1, 0, 0.5, 1, 3):
        np.testing.assert_allclose(law.cdf(value), (samples <= value).double().mean(0), atol=0.006)
        np.testing.assert_allclose(
            law.point_mass(value), (samples == value).double().mean(0), atol=0.006
        )
        crps = scoringrules.crps_ensemble(
            np.full((3, 2), float(value)), samples.movedim(0, -1).numpy()
        )
        np.testing.assert_allclose(law.crps(value), crps, rtol=0.02)


def test_masses_and_densities_add_up_to_one(law):
    grid = torch.linspace(-1.5, 11.5, 100_001).double() + 1e-7
    between = trapezoid(law.log_prob(grid[:, None, None]).exp(), grid, axis=0)
    whole = law.log_prob(torch.arange(12)[:, None, None]).exp()
    np.testing.assert_allclose(between[0], 1, atol=2e-3)
    np.testing.assert_allclose(between[1] + whole[:2, 1].sum(0).numpy(), 1, atol=2e-3)
    np.testing.assert_allclose(whole[:, 2].sum(0), 1)


def test_a_quantile_is_the_least_value_that_reaches_its_level(law):
    levels = torch.rand(500, 3, 2).double()
    values = law.icdf(levels)
    assert (law.cdf(values) >= levels - 1e-9).all()
    assert (law.cdf(values - 1e-6) < levels).all()
    torch.testing.assert_close(law[1:].quantiles([0.3]), law.quantiles([0.3])[1:])
    torch.testing.assert_close(law[0].mean, law.mean[0])


def test_samples_have_the_copulas_correlation(law):
    scores = torch.special.ndtri(law.cdf(law.sample([20_000]))[:, 0])
    assert scores.T.corrcoef()[0, 1] == pytest.approx(0.6, abs=0.02)


def test_the_metrics_take_it(law):
    coverage = gmb.metrics.IntervalCoverage(0.9)(law, law.icdf(0.5))
    assert coverage == 1
