from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK, line

import gmbtorch as gmb
from gmbtorch.maths.geometry import get_geometry

DECILES = np.arange(1, 10) / 10


def fit(X, y, **options):
    return gmb.GeoMedRegressor(**QUICK | options).fit(X, y)


def test_learns_from_every_kind_of_column(regressor, shop):
    X, y = (part[450:] for part in shop)
    law = regressor.predict_dist(X)
    assert law.crps(y).mean() < 0.33
    for column in X:
        shuffled = X.assign(**{column: X[column].array[::-1]})
        assert regressor.predict_dist(shuffled).crps(y).mean() > 1.1 * law.crps(y).mean()
    assert 0.8 < gmb.metrics.IntervalCoverage(0.9)(law, y) < 0.99


def test_every_forecast_reads_one_distribution(regressor, shop):
    X = shop[0][:20]
    law = regressor.predict_dist(X)
    np.testing.assert_allclose(regressor.predict(X), law.mean)
    np.testing.assert_allclose(law.cdf(regressor.predict_quantiles(X, [0.3])[:, 0]), 0.3)
    np.testing.assert_allclose(regressor.predict_interval(X, 0.8), law.quantiles([0.1, 0.9]))
    members = torch.from_numpy(regressor.predict_members(X))
    median = gmb.geometric_median(members, regressor.ensemble_.votes)
    own = regressor.ensemble_.target.distribution(regressor.ensemble_.calibrate(median))
    edges = own.bins.edges[1:-1, None]
    np.testing.assert_allclose(own.cdf(edges), law.cdf(edges), atol=1e-6)
    np.testing.assert_allclose(own.mean, law.mean, atol=1e-3)


def test_columns_are_matched_by_name(regressor, shop):
    X = shop[0]
    shuffled = X.iloc[:, ::-1].assign(note="unused")
    np.testing.assert_array_equal(regressor.predict(shuffled), regressor.predict(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['city'\]"):
        regressor.predict(X.drop(columns="city"))
    with pytest.raises(ValueError, match="has 2 features, but GeoMedRegressor is expecting 4"):
        regressor.predict(np.ones((1, 2)))


def test_numbers_can_name_columns():
    X, y = line()
    model = fit(pd.DataFrame(X, columns=[2019, 2020, 2021]), y)
    with pytest.raises(ValueError, match=r"lacks the columns \['2019'\]"):
        model.predict(pd.DataFrame(X, columns=[2020, 2021, 2022]))


def test_unseen_values_get_finite_forecasts(regressor):
    odd = pd.DataFrame({"price": [1e300, None], "city": ["Rome", None], "open": None, "day": None})
    assert np.isfinite(regressor.predict_interval(odd)).all()


def test_any_number_of_rows_gives_the_same_forecasts(regressor, shop):
    X = shop[0]
    many = regressor.predict(pd.concat([X] * 15))
    np.testing.assert_allclose(many[-600:], regressor.predict(X), atol=1e-4)
    assert regressor.predict(X[:1]) == pytest.approx(many[0], abs=1e-4)
    assert regressor.predict_interval(X[:0]).shape == (0, 2)


def test_a_constant_target():
    X, _ = line()
    model = fit(X, np.full(200, 5000, dtype=np.float32))
    assert (model.predict_quantiles(X, [1e-6, 0.5, 1 - 1e-6]) == 5000).all()
    assert (model.predict(X) == 5000).all()


@pytest.mark.parametrize("y", [[0] * 8 + [1, 2], [0, 1, 0, 2]])
def test_counts_are_never_negative(y):
    X = np.ones((len(y), 1))
    law = fit(X, y).predict_dist(X)
    assert law.sample((1000,)).min() >= 0
    assert law.quantiles(DECILES).min() >= 0


def test_zero_keeps_its_point_mass():
    X = np.ones((10, 1))
    law = fit(X, [0] * 8 + [1, 2]).predict_dist(X[:1])
    assert 0.6 < law.point_mass(0) < 0.9


def test_quantiles_never_cross_on_few_rows():
    X, y = line(20)
    assert (np.diff(fit(X, y).predict_quantiles(X, DECILES)) >= 0).all()


def test_tails_reach_beyond_the_data_unless_bounded():
    X, y = line()
    y = 1 / (1 + np.exp(-y))
    law = fit(X, y).predict_dist(X[:5])
    assert law.log_prob(10).isfinite().all()
    slope = (law.cdf(-0.999) - law.cdf(-1.001)) / 0.002
    np.testing.assert_allclose(law.log_prob(-1).exp(), slope, rtol=1e-4)
    ends = fit(X, y, bounds=(0, 1)).predict_quantiles(X, [1e-12, 1 - 1e-12])
    assert 0 <= ends.min() <= ends.max() <= 1


def test_a_large_offset_shifts_the_forecast_and_a_cast_does_not_round_it():
    X, y = line()
    plain, shifted = fit(X, y), fit(X, y + 1e10)
    assert shifted.score(X, y + 1e10) == pytest.approx(plain.score(X, y), abs=0.01)
    # Training amplifies rounding, so the forecasts are compared on the same weights.
    shifted.ensemble_.load_state_dict(plain.ensemble_.state_dict())
    shifted.ensemble_.float()
    np.testing.assert_allclose(shifted.predict(X) - 1e10, plain.predict(X), atol=1e-3)


def test_a_target_over_twelve_orders_of_magnitude():
    X = np.random.default_rng(0).uniform(-6, 6, (1000, 1))
    model = fit(X, 10 ** X[:, 0], steps_per_round=150)
    grid = np.array([[-5.0], [0], [5]])
    np.testing.assert_allclose(np.log10(model.predict_quantiles(grid, [0.5])), grid, atol=0.3)


def test_a_table_too_wide_for_embeddings():
    X = np.random.default_rng(0).normal(size=(100, 1)).repeat(600, axis=1)
    assert fit(X, X[:, 0]).score(X, X[:, 0]) > 0.8


def test_very_rare_amounts_keep_their_total():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 4))
    y = (rng.random(10_000) < 0.009 * np.exp(0.5 * X[:, 0])) * rng.exponential(1000, 10_000)
    model = gmb.GeoMedRegressor(preset="fast", random_state=0).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("chances", [[0.99, 0.01], [0.9, 0.08, 0.02]])
def test_the_loss_does_not_pull_a_true_forecast_away_whatever_the_batch(chances):
    values = np.arange(len(chances)) * 100.0
    target = gmb.targets.Outcomes.from_values(
        np.repeat(values, np.multiply(chances, 1000).astype(int))
    )
    truth = torch.tensor(chances).double() @ target.encode(torch.tensor(values)).double()
    logits = (truth + 1e-12).log().requires_grad_()
    geometry, expected_loss = get_geometry("hellinger"), 0
    for batch in map(list, product(range(len(chances)), repeat=3)):
        points = logits.softmax(0).expand(3, 1, -1)
        loss = target.log_loss(points, torch.tensor(values[batch]), geometry)
        expected_loss += np.take(chances, batch).prod() * loss
    expected_loss.backward()
    np.testing.assert_allclose(logits.grad, 0, atol=1e-6)


def test_rare_amounts_keep_their_mean():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(3000, 4))
    y = (rng.random(3000) < 1 / (1 + np.exp(2.5 - X[:, 0]))) * rng.exponential(100, 3000)
    model = gmb.GeoMedRegressor(preset="fast", n_rounds=6, random_state=0).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.15)


def test_a_small_smooth_skewed_table_is_fitted_closely_up_to_its_largest_values():
    def law(X):
        return np.exp(4 * X[:, 0] + X[:, 1] * X[:, 2])

    X, new = np.random.default_rng(0).random((2, 240, 3))
    model = gmb.GeoMedRegressor(n_rounds=3, random_state=0).fit(X, law(X))
    assert np.sqrt(np.mean((model.predict(new) - law(new)) ** 2)) < 0.03 * law(new).std()
    largest = X[np.argsort(law(X))[-3:]]
    np.testing.assert_allclose(model.predict(largest), law(largest), rtol=0.05)
