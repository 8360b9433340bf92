"""Conformal quantiles of a forecaster, on series that err in a way that training never saw."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from support import forecaster, waves

import gmbtorch as gmb
from gmbtorch.distributions.conformal_levels import ConformalLevels


def jolted(n_series, seed):
    """New series whose last week is higher and noisier than their past, the more so the later."""
    frame = waves(n_series, 67, seed=seed).assign(unique_id=lambda f: f"{seed}-" + f.unique_id)
    ahead = (frame.index % 67 - 59).to_numpy().clip(0)
    jolts = np.random.default_rng([seed, 1]).normal(0.005, 0.015, len(frame)) * ahead
    return frame.assign(y=frame.y * (1 + jolts))


@pytest.fixture(scope="module")
def conformal(daily):
    """Only the last week of each series is new to the model, as if it had trained on the rest."""
    model, frame = copy.copy(daily), jolted(1000, seed=1)
    model._cutoffs = type(daily._cutoffs).of(daily._panel(frame[frame.ds < frame.ds[60]], "df"))
    model.conformalize(frame)._cutoffs = daily._cutoffs
    return model


def test_each_step_reaches_each_level_on_other_series(daily, conformal):
    frame, levels = jolted(1000, seed=2), [0.05, 0.5, 0.95]
    before, after = (m.backtest(frame, quantiles=levels) for m in (daily, conformal))
    assert before.by_step.model["service level q0.95"][7] < 0.8
    for level in levels:
        reached = after.by_step.model[f"service level q{level}"]
        np.testing.assert_allclose(reached, level, atol=3 * (2 * level * (1 - level) / 1000) ** 0.5)
    pd.testing.assert_series_equal(after.forecasts["mean"], before.forecasts["mean"])

    predicted = conformal.predict(frame[frame.ds < frame.ds[60]], levels)
    pd.testing.assert_frame_equal(predicted, after.forecasts[list(predicted)], rtol=1e-5)


def test_totals_widen_as_their_series_do_about_the_same_mean(daily, conformal):
    frame, levels = waves(50, 60), np.linspace(0.0005, 0.9995, 1000)
    plain, wider = (
        model.predict_totals(frame, quantiles=[0.16, 0.84]) for model in (daily, conformal)
    )
    pd.testing.assert_series_equal(wider["mean"], plain["mean"])
    np.testing.assert_allclose((wider["q0.16"] + wider["q0.84"]) / 2, wider["mean"], rtol=2e-3)

    def deviations(model):
        by_series = model.predict(frame, levels[1:-1]).set_index("ds").filter(like="q0").var(axis=1)
        return np.sqrt(by_series.groupby("ds").sum().to_numpy())

    of_series = deviations(conformal) / deviations(daily)
    of_totals = (wider["q0.84"] - wider["q0.16"]) / (plain["q0.84"] - plain["q0.16"])
    assert of_series[-1] > 1.5
    np.testing.assert_allclose(of_totals, of_series, rtol=0.1)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_the_promise_is_exact_for_few_exchangeable_windows(level):
    """A uniform PIT is below a level with a chance of that level. Each column is one trial."""
    found = ConformalLevels(torch.rand(24, 2000).double()).guaranteed([level]).mean()
    ranks = np.ceil(25 * level) if level >= 0.5 else np.floor(25 * level)
    assert found == pytest.approx(ranks / 25, abs=0.007)


def test_it_is_saved_and_its_rows_are_never_scored(daily, tmp_path):
    frame = waves(length=221)
    model = copy.copy(daily).conformalize(frame[frame.ds < frame.ds[214]])
    model.save(tmp_path)
    loaded = gmb.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.predict(frame), model.predict(frame))
    assert not model.predict(frame).equals(daily.predict(frame))
    assert loaded.backtest(frame, 3, refit=False).n_values == 6 * 7
    with pytest.raises(ValueError, match="needs at least 99 conformal rows, got 48"):
        model.predict(frame, [0.99])


def test_training_rows_are_refused(daily):
    with pytest.raises(ValueError, match="that training never saw, got 0"):
        copy.copy(daily).conformalize(waves())


def test_more_rounds_drop_the_promise():
    history = waves(3, 60)
    model = forecaster(n_rounds=1, steps_per_round=2).fit(history).conformalize(waves(3, 80))
    assert "conformal_scores" not in model.fit(history, more_rounds=1).predictor_.adjustments
