"""Totals of simulated series, against the true law of those totals."""

import numpy as np
import pandas as pd
import pytest

import gmbtorch as gmb

pytestmark = pytest.mark.slow

HORIZON, N_DAYS = 6, 240


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def long_frame(y, group_size):
    """From an array `[series, days]`."""
    keys = [range(len(y)), pd.date_range("2022-01-01", periods=y.shape[1])]
    index = pd.MultiIndex.from_product(keys, names=["unique_id", "ds"])
    frame = pd.DataFrame({"y": y.ravel()}, index).reset_index()
    return frame.assign(group=frame.unique_id // group_size)


def fit(frame):
    options = {"preset": "fast", "n_rounds": 1, "context": 32, "seasons": [], "random_state": 0}
    return gmb.GeoMedForecaster(horizon=HORIZON, **options).fit(frame)


def coverage(result, by, over_horizon=False):
    return result.totals(by, over_horizon).scores.model["90% coverage"]


def backtest(y, group_size, n_windows=30, **options):
    frame = long_frame(y, group_size)
    model = fit(frame[frame.ds < frame.ds[N_DAYS]]).set_params(**options)
    return model.backtest(frame, n_windows, refit=False, quantiles=[0.05, 0.95])


def test_many_small_groups_hold_though_no_factor_stands_out(rng):
    shocks = rng.normal(size=(40, N_DAYS + 60)).repeat(5, axis=0)
    result = backtest(50 + shocks + rng.normal(size=shocks.shape), group_size=5, n_windows=10)
    assert coverage(result, "group") == pytest.approx(0.9, abs=0.03)
    assert coverage(result, "group", over_horizon=True) == pytest.approx(0.9, abs=0.05)


def test_a_shared_level_lasts_while_each_series_noise_passes(rng):
    level = np.convolve(rng.normal(size=N_DAYS + 191), np.ones(12) / 12**0.5, "valid")
    y = 50 + 0.4 * level + rng.normal(size=(60, len(level)))
    result = backtest(y, group_size=20, track_bias=False)  # The copula is of uncorrected errors.
    for by in ("unique_id", "group", None):
        for over_horizon in (False, True):
            assert 0.82 <= coverage(result, by, over_horizon) <= 0.97


def test_slow_sellers_share_busy_days_in_full(rng):
    busy = rng.lognormal(0, 0.5, (4, N_DAYS + 180)).repeat(25, axis=0)
    result = backtest(rng.poisson(0.3 * busy), group_size=25)
    by_group = result.totals("group").outcomes
    errors = (by_group.y - by_group["mean"]) ** 2
    assert by_group.variance.mean() == pytest.approx(errors.mean(), rel=0.2)


def test_walks_and_noise_each_get_their_own_total_over_the_horizon(rng):
    steps = rng.normal(size=(60, N_DAYS + 60))
    y = 200 + np.concatenate([steps[:30].cumsum(1), steps[30:]])
    result = backtest(y, 30, n_windows=10)

    def by_kind(outcomes):
        """Return the stated and the true variance of the errors, for the walks and the noise."""
        squares = np.stack([outcomes.variance, (outcomes.y - outcomes["mean"]) ** 2])
        return squares.reshape(2, 2, -1).sum(-1)

    sums = result.totals("unique_id", over_horizon=True)
    stated, true = by_kind(sums.outcomes) / by_kind(result.outcomes)
    assert true[0] > 2 * true[1]
    np.testing.assert_allclose(stated, true, rtol=0.25)


def test_series_that_training_lacked_move_with_their_group(rng):
    shocks = rng.normal(size=(4, N_DAYS + 1)).repeat(20, axis=0)
    frame = long_frame(50 + shocks + rng.normal(size=shocks.shape), group_size=20)
    totals = fit(frame[frame.unique_id % 2 == 0]).predict_totals(frame, "group", [0.16, 0.84])
    deviations = (totals["q0.84"] - totals["q0.16"]) / 2
    assert deviations.mean() == pytest.approx((20**2 + 20) ** 0.5, rel=0.15)
