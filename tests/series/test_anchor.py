"""The anchor on its own, against series whose parts are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import forecaster

from gmbtorch.data.series.decomposition import decomposed_anchor
from gmbtorch.data.series.seasons import default_seasons

NOISE = 0.1


def hourly(seed, n_series=20, length=700, weekend=2.0, slope=0.0):
    """The truth `[n_series, length]` with a day, a week and a trend, and a noisy copy."""
    rng, hours = np.random.default_rng(seed), np.arange(length)
    day = np.sin(2 * np.pi * (hours / 24 + rng.random((n_series, 1))))
    is_weekend = (hours // 24 + rng.integers(7, size=(n_series, 1))) % 7 < 2
    truth = day + weekend * is_weekend + slope * hours
    return truth, truth + NOISE * rng.normal(size=truth.shape)


def forecast(past, horizon, seasons):
    anchor, error = decomposed_anchor(torch.tensor(past).float(), horizon, seasons)
    return anchor[:, -horizon:].numpy(), error.numpy()


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("slope", [0, 0.02])
def test_two_seasons_and_a_trend_are_continued_to_within_the_noise(slope, missing):
    truth, y = hourly(0, slope=slope)
    y[np.random.default_rng(1).random(y.shape) < missing] = np.nan
    anchor, _ = forecast(y[:, :-48], 48, [24, 168])
    assert np.abs(anchor - truth[:, -48:]).mean() < 2 * NOISE


def test_noise_is_taken_for_neither_a_pattern_nor_a_trend():
    y = np.random.default_rng(0).normal(size=(200, 120))
    anchor, error = forecast(y, 12, [12])
    assert np.abs(anchor).mean() < 0.25
    assert error.mean() == pytest.approx(np.sqrt(2 / np.pi), rel=0.1)


def test_a_pattern_grows_with_its_series():
    months = np.arange(108)
    y = 1.015**months * (1 + 0.3 * np.sin(2 * np.pi * months / 12))
    anchor, _ = forecast(y[None, :96], 12, [12])
    swing, true_swing = (np.ptp(values) for values in (anchor, y[96:]))
    assert swing == pytest.approx(true_swing, rel=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_it_follows_a_change_of_units_and_is_finite_whatever_is_missing(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(100, 30)).cumsum(1)
    y[rng.random(y.shape) < rng.random((100, 1))] = np.nan
    y[np.arange(100), rng.integers(30, size=100)] = 1
    (anchor, error), (moved, scaled) = (forecast(v, 5, [4, 12]) for v in (y, 3 * y - 2))
    assert np.isfinite([*anchor.flat, *error.flat]).all()
    np.testing.assert_allclose(moved, 3 * anchor - 2, atol=0.02)
    np.testing.assert_allclose(scaled, 3 * error, atol=0.02)


@pytest.mark.parametrize(("weekend", "seasons"), [(0, [24]), (0.3, [24, 168])])
def test_integer_times_show_a_second_season_only_if_they_have_one(weekend, seasons):
    _, y = hourly(0, weekend=weekend)
    index = pd.MultiIndex.from_product(map(range, y.shape), names=["unique_id", "ds"])
    encoder, rows = forecaster()._fit_encoder(pd.DataFrame({"y": y.ravel()}, index).reset_index())
    assert default_seasons(encoder(rows, 1)) == seasons
