from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.integrate import quad

import gmbtorch as gmb

inf = np.inf
LAYOUTS = {
    "endless tails": ([-inf, -1, 0, 0.5, 2, inf], (0.5, 1.5)),
    "bounded tails": ([-5, -1, 0, 0.5, 2, 4], (0.5, 1.5)),
    "point masses": ([0, 0, 1, 1, 3, inf], (1, 2)),
    "point mass last": ([-inf, 0, 1, 2, 3, 3], (1, 1)),
}


@pytest.fixture(params=LAYOUTS.values(), ids=LAYOUTS)
def law(request):
    probs = torch.tensor([0.15, 0.2, 0.3, 0.1, 0.25], dtype=torch.float64)
    return gmb.BinnedDistribution(probs, gmb.Bins(*request.param))


def integrate(function, law, *cuts, upto=inf):
    points = sorted({-inf, inf, upto, *cuts, *law.bins.edges.tolist()})
    pieces = [(a, b) for a, b in pairwise(points) if b <= upto]
    return sum(quad(lambda x: float(function(x)), a, b)[0] for a, b in pieces)


def expectation(function, law, upto=inf):
    """By quadrature of `log_prob` alone."""
    atoms = [x for x in law.bins.edges[:-1][law.bins.is_atom].tolist() if x <= upto]

    def weighted(x):
        return function(x) * float(law.log_prob(x).exp())

    return integrate(weighted, law, upto=upto) + sum(map(weighted, atoms))


def test_log_prob_integrates_to_the_cdf_and_the_moments(law):
    for x in (-2, 0, 0.7, 1, 3, 10, inf):
        assert law.cdf(x) == pytest.approx(expectation(lambda _: 1, law, upto=x), abs=1e-7)
    mean = expectation(lambda x: x, law)
    assert law.mean == pytest.approx(mean, abs=1e-7)
    assert law.variance == pytest.approx(expectation(lambda x: (x - mean) ** 2, law), rel=1e-6)


@pytest.mark.parametrize("y", [-7, -1.5, 0, 0.3, 1, 3, 3.5, 30])
def test_crps_matches_quadrature(law, y):
    expected = integrate(lambda x: (law.cdf(x) - float(x >= y)) ** 2, law, y)
    assert law.crps(y) == pytest.approx(expected, rel=1e-7)


def test_icdf_inverts_the_cdf(law):
    levels = torch.linspace(0.001, 0.999, 500, dtype=torch.float64)
    quantiles = law.icdf(levels)
    assert (quantiles.diff() >= 0).all()
    assert (law.cdf(quantiles) >= levels - 1e-12).all()
    assert (law.cdf(quantiles - 1e-9) < levels).all()
    assert law.icdf([0, 1]).tolist() == law.bins.edges[[0, -1]].tolist()


def test_samples_follow_the_cdf(law):
    samples = law.sample((20_000,))
    grid = torch.linspace(-4, 6, 41)
    torch.testing.assert_close(
        (samples[:, None] <= grid).double().mean(0), law.cdf(grid), atol=0.015, rtol=0
    )
    assert law.support.check(samples).all()


def test_tails_are_generalised_pareto():
    law = gmb.BinnedDistribution(torch.tensor([0.5, 0.5]), gmb.Bins([-inf, 0, inf], (1, 2)))
    assert law.log_prob(40) == pytest.approx(stats.genpareto(0.25, scale=2).logpdf(40) - np.log(2))
    assert law.cdf(-1e4) == pytest.approx(stats.genpareto(0.25).sf(1e4) / 2, rel=1e-9, abs=0)


def test_a_large_offset_costs_no_precision(law):
    offset = 2.0**44
    moved = gmb.BinnedDistribution(
        law.probs, gmb.Bins(law.bins.edges + offset, law.bins.tail_scales)
    )
    for method in ("crps", "cdf", "log_prob"):
        assert getattr(moved, method)(offset + 0.25) == pytest.approx(
            float(getattr(law, method)(0.25)), rel=1e-12
        )
    assert moved.mean - offset == pytest.approx(float(law.mean), abs=np.spacing(offset))


def test_broadcasts_like_any_torch_distribution(law):
    batch = gmb.BinnedDistribution(torch.rand(2, 3, 5), law.bins)
    levels = torch.rand(4, 1, 1)
    for method in ("icdf", "cdf", "log_prob", "crps"):
        result = getattr(batch, method)(levels)
        assert result.shape == (4, 2, 3)
        torch.testing.assert_close(result[:, 1, 2], getattr(batch[1, 2], method)(levels.flatten()))
    assert batch.sample((7,)).shape == (7, 2, 3)
    assert batch.quantiles([0.1, 0.9]).shape == (2, 3, 2)
    assert batch[0].cdf(pd.Series([0, 1, 2], index=[7, 8, 9])).shape == (3,)
    assert batch.log_prob(np.nan).isnan().all()


def test_bad_levels_are_refused(law):
    with pytest.raises(ValueError, match="between 0 and 1"):
        law.quantiles([5, 95])
