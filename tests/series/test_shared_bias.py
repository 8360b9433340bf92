"""A market whose level wanders, beneath much more noise in each series."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from support import forecaster

import gmbtorch as gmb
from gmbtorch.estimators.shared_bias import shift_scores

N_SERIES, N_TRAINED = 100, 80


def market(level):
    y = 50 + level + np.random.default_rng(0).normal(size=(N_SERIES, len(level)))
    index = pd.MultiIndex.from_product([range(N_SERIES), pd.date_range("2023", periods=len(level))])
    return pd.DataFrame({"y": y.ravel()}, index).rename_axis(["unique_id", "ds"]).reset_index()


def fit(frame):
    options = {"context": 32, "seasons": [], "n_rounds": 1, "steps_per_round": 60}
    return forecaster(4, **options).fit(frame[frame.ds < frame.ds[N_TRAINED]])


@pytest.fixture(scope="module")
def waving():
    frame = market(0.6 * np.sin(np.arange(N_TRAINED + 40) / 8))
    return frame, fit(frame)


def test_totals_follow_a_level_that_no_series_shows_alone(waving):
    frame, model = waving
    errors = []
    for track_bias in (True, False):
        result = copy.copy(model).set_params(track_bias=track_bias).backtest(frame, 10, refit=False)
        by_day = result.forecasts.groupby("ds")[["mean", "y"]].sum()
        errors.append([(by_day["mean"] - by_day.y).abs().mean(), result.scores.model.WQL])
    assert errors[0][0] < 0.7 * errors[1][0]
    assert errors[0][1] < errors[1][1]


def test_every_method_has_the_same_correction_from_the_past_alone(waving):
    frame, model = waving
    history = frame[frame.ds < frame.ds.unique()[-4]]
    expected = model.predict(history)
    assert not expected.equals(copy.copy(model).set_params(track_bias=False).predict(history))
    backtest = model.backtest(frame).forecasts[list(expected)]
    pd.testing.assert_frame_equal(backtest, expected, rtol=1e-5)
    np.testing.assert_allclose(model.predict_dist(history).mean.flatten(), expected["mean"])
    totals = model.predict_totals(history[::-1], n_paths=10)["mean"]
    np.testing.assert_allclose(totals, expected.groupby("ds")["mean"].sum(), rtol=1e-6)
    median = gmb.plots.fan_chart(model, history).axes[0].lines[1].get_ydata()
    np.testing.assert_allclose(median, expected["q0.5"][:4], rtol=1e-6)


def test_a_few_series_are_forecast_on_their_own(waving):
    frame, model = waving
    few, plain = frame[frame.unique_id < 10], copy.copy(model).set_params(track_bias=False)
    pd.testing.assert_frame_equal(model.predict(few), plain.predict(few))


def test_a_shock_that_passes_is_not_tracked():
    assert not fit(market(np.random.default_rng(1).normal(size=N_TRAINED + 1))).tracks_bias_


def test_a_shift_of_the_scores_moves_a_normal_law_by_as_many_deviations():
    edges = np.r_[-np.inf, np.linspace(-3, 3, 20), np.inf]
    masses = torch.tensor(np.diff(norm.cdf(edges)))[None]
    shifted = shift_scores(masses, torch.tensor([0.4]).double())
    np.testing.assert_allclose(shifted[0], np.diff(norm(0.4).cdf(edges)), atol=1e-6)
