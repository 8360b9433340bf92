import numpy as np
import pytest
import torch

from gmbtorch.targets import Outcomes

rng = np.random.default_rng(0)
SAMPLES = {
    "normal": rng.normal(size=1000),
    "one row": np.array([3.5]),
    "two rows": np.array([0.5, 1.5]),
    "mostly zero": np.array([0.0] * 8 + [1, 2]),
    "one odd row": np.array([-2.5] * 99 + [7.1]),
    "counts": rng.poisson(20, 2000),
    "rain": rng.exponential(size=500) * (rng.random(500) < 0.6),
    "capped": rng.normal(size=500).clip(None, 1),
    "offset": 1e12 + rng.normal(size=500),
    "wide": 10 ** rng.uniform(-8, 8, 500),
    "tiny": 1e-20 * rng.normal(size=500),
}


def atoms(target):
    return target.bins.edges[:-1][target.bins.is_atom].tolist()


@pytest.mark.parametrize("y", SAMPLES.values(), ids=SAMPLES)
def test_any_output_gives_a_law_that_covers_the_sample(y):
    target = Outcomes.from_values(y)
    law = target.distribution(target(30 * torch.randn(len(y), target.out_features)))
    for values in (law.log_prob(y), law.crps(y), law.mean, law.sample()):
        assert values.isfinite().all()
    assert (law.quantiles(np.linspace(0.01, 0.99, 20)).diff() >= 0).all()


def test_point_masses_are_where_the_data_have_them():
    found = {name: atoms(Outcomes.from_values(y)) for name, y in SAMPLES.items()}
    assert found["mostly zero"] == [0, 1, 2]
    assert found["rain"] == [0]
    assert found["capped"] == [1]
    assert found["normal"] == found["offset"] == found["wide"] == []


def test_bounds_are_declared_or_follow_from_counts():
    def ends(y, **options):
        return Outcomes.from_values(y, **options).bins.edges[[0, -1]].tolist()

    assert ends([0, 1, 0, 2]) == ends(SAMPLES["rain"]) == [0, np.inf]
    assert ends([0, 1, 0, 2], bounds=(-np.inf, 5)) == [-np.inf, 5]
    assert ends(SAMPLES["normal"]) == [-np.inf, np.inf]
    with pytest.raises(ValueError, match="outside the bounds"):
        ends(SAMPLES["normal"], bounds=(0, None))


def test_one_wild_value_moves_neither_bins_nor_tails():
    values = np.append(SAMPLES["normal"], 1e12)
    bins = Outcomes.from_values(values, smooth_bell=False).bins
    assert bins.edges[-2] < 4
    assert max(bins.tail_scales) < 3
    # Cutting the tails into finer bins leaves the distribution as it is.
    whole, cut = (Outcomes.from_values(values, smooth_bell=smooth) for smooth in (False, True))
    assert cut.d > whole.d
    ends = [target.binned(target.marginal).cdf([-5.0, -3, 3, 5, 20]) for target in (whole, cut)]
    np.testing.assert_allclose(*ends, atol=2e-5)
