"""Simulated series whose true law is known, fitted with the quick preset."""

import numpy as np
import pandas as pd
import pytest

import gmbtorch as gmb

HORIZON = 5


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def long_frame(**columns):
    """From arrays `[series, days]`."""
    n_series, n_days = columns["y"].shape
    keys = [[f"s{k:03}" for k in range(n_series)], pd.date_range("2022-01-01", periods=n_days)]
    index = pd.MultiIndex.from_product(keys, names=["unique_id", "ds"])
    return pd.DataFrame({name: v.ravel() for name, v in columns.items()}, index).reset_index()


def fit(history, **options):
    options = {"preset": "fast", "n_rounds": 1, "random_state": 0} | options
    return gmb.GeoMedForecaster(horizon=HORIZON, **options).fit(history)


def forecast_last_days(tmp_path, y, preset="fast", **covariates):
    frame = long_frame(y=y, **covariates)
    history = frame[frame.ds < frame.ds.unique()[-HORIZON]]
    fit(history, preset=preset, future_covariates=list(covariates)).save(tmp_path)
    return gmb.load(tmp_path).predict_dist(history, frame if covariates else None)


@pytest.mark.parametrize(("factor", "offset"), [(20, 0), (1, 900), (1, -900), (0.1, 0)])
def test_a_large_and_rare_effect_is_forecast_in_full(factor, offset, rng, tmp_path):
    event = rng.random((12, 200)) < 0.015
    event[:, -2] = True
    usual = np.linspace(50, 300, 12)[:, None] * rng.lognormal(0, 0.05, event.shape)
    y = np.where(event, factor * usual + offset, usual)
    mean = forecast_last_days(tmp_path, y, event=event).mean.numpy()
    levels = np.linspace(50, 300, 12)
    np.testing.assert_allclose(mean[:, -2], factor * levels + offset, rtol=0.1)
    np.testing.assert_allclose(mean[:, -1], levels, rtol=0.1)


def test_each_series_responds_to_the_price_by_its_own_elasticity(rng, tmp_path):
    price = np.where(rng.random((30, 120)) < 0.2, 2.0, 3.0)
    price[:, -HORIZON:] = 3, 3, 3, 2, 3
    elasticity = np.tile([1, 4], 15)[:, None]
    y = 100 * (price / 3) ** -elasticity * rng.lognormal(0, 0.1, price.shape)
    mean = forecast_last_days(tmp_path, y, price=price).mean.numpy()
    np.testing.assert_allclose(mean[:, -2] / mean[:, -1], 1.5 ** elasticity[:, 0], rtol=0.2)


def test_what_began_in_the_latest_rows_is_learned(rng, tmp_path):
    setting = rng.integers(0, 2, (20, 250)) * (np.arange(250) >= 222)
    y = 100 + 30 * setting + 3 * rng.normal(size=setting.shape)
    mean, is_on = forecast_last_days(tmp_path, y, setting=setting).mean, setting[:, -HORIZON:] != 0
    assert mean[is_on].mean() - mean[~is_on].mean() == pytest.approx(30, abs=3)


def test_ended_and_slow_items_are_not_lifted_by_busy_ones(rng, tmp_path):
    y = rng.poisson(np.tile([500, 0.2, 4], 8)[:, None], (24, 250))
    y[2::3, 120:] = 0
    mean = forecast_last_days(tmp_path, y, preset="balanced").mean
    assert mean[2::3].mean() < 0.15
    assert mean[1::3].mean() == pytest.approx(0.2, rel=0.3)


def test_young_items_get_an_unbiased_mean_and_honest_intervals(rng):
    def draw(n_series, n_days):
        return rng.lognormal(3, 1, (n_series, 1)) * rng.lognormal(0, 0.6, (n_series, n_days))

    model = fit(long_frame(y=draw(30, 150)))
    for length in (1, 3, 10):
        y = draw(1500, length + HORIZON)
        law, truth = model.predict_dist(long_frame(y=y[:, :length])), y[:, length:]
        lower, upper = law.interval(0.8).numpy().transpose(2, 0, 1)
        assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(0.8, abs=0.07)
        assert law.mean.sum() == pytest.approx(truth.sum(), rel=0.15)


def test_paths_carry_the_dependence_between_series(rng, tmp_path):
    """Two regions of ten shops each share a shock, and five shops are on their own."""
    shocks = rng.normal(size=(3, 300)) * [[1], [1], [0]]
    frame = long_frame(y=50 + shocks.repeat([10, 10, 5], axis=0) + rng.normal(size=(25, 300)))
    fit(frame, preset="balanced").save(tmp_path)
    model = gmb.load(tmp_path)
    assert model.predictor_.adjustments["series_loadings"].shape == (25, 2)

    paths = model.sample_paths(frame[::-1], n_paths=4000, random_state=0)
    correlation = paths.groupby("unique_id").first().T.corr().to_numpy()
    np.testing.assert_allclose(correlation[0, 1:10].mean(), 0.5, atol=0.1)
    np.testing.assert_allclose(correlation[:10, 10:].mean(), 0, atol=0.1)
    total = model.predict_dist(frame).sample([4000]).sum(1)
    assert total.std(0).mean() == pytest.approx((100 + 100 + 25) ** 0.5, rel=0.15)

    # A shock belongs to a date, also where one series' history ends a day sooner.
    sooner = model.sample_paths(frame.drop(index=299), n_paths=4000, random_state=0)
    same_day = sooner.xs(frame.ds.max() + pd.Timedelta(days=1), level="ds")
    assert same_day.T.corr().iloc[0, 1:10].mean() > 0.35


def test_unrelated_series_get_no_factor(rng):
    model = fit(long_frame(y=rng.normal(size=(40, 100))), steps_per_round=20)
    assert model.predictor_.adjustments["series_loadings"].shape == (40, 0)


def test_a_backtest_trains_on_no_date_that_it_scores(rng):
    frame = long_frame(y=rng.normal(size=(4, 80)))
    frame = frame[frame.ds < frame.unique_id.map({"s000": frame.ds[40]}).fillna(frame.ds.max())]
    result = gmb.GeoMedForecaster(horizon=HORIZON, n_rounds=1, steps_per_round=5).backtest(frame, 2)
    assert result.forecasts.ds.min() == frame.ds.max() - pd.Timedelta(days=9)
    assert result.model.splits_["fold 1"].get_level_values("ds").max() < result.forecasts.ds.min()
    errors = result.forecasts["mean"] - result.forecasts.y
    assert result.scores.model["bias"] == pytest.approx(errors.mean())
    assert result.scores.model["RMSE"] == pytest.approx((errors**2).mean() ** 0.5)
