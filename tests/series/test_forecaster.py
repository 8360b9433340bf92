import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from support import DEVICES, Interrupt, forecaster, waves
from torch import nn

import gmbtorch as gmb
from gmbtorch.data.batches import draw_batches
from gmbtorch.data.series.rows import WindowRows

DECILES = np.arange(1, 10) / 10


def single(y):
    return pd.DataFrame({"ds": np.arange(len(y)), "y": y})


def quantiles(model, history, levels=(0.01, 0.5, 0.99)):
    return model.predict(history, levels).filter(like="q0").to_numpy()


@pytest.mark.parametrize("device", DEVICES)
def test_forecasts_follow_the_season(device):
    model = forecaster(steps_per_round=100, accelerator=device).fit(waves())
    forecast, truth = (
        model.predict(waves()),
        waves(length=207, noise=0).groupby("unique_id").tail(7),
    )
    assert list(forecast) == ["unique_id", "ds", "mean", "q0.1", "q0.5", "q0.9"]
    assert forecast.ds.tolist() == truth.ds.tolist()
    shapes = [f.to_numpy().reshape(6, 7) for f in (forecast["mean"], truth.y)]
    np.testing.assert_allclose(*(s / s.mean(1, keepdims=True) for s in shapes), atol=0.06)


def test_a_forecast_depends_on_neither_the_order_nor_the_other_series(daily):
    frame = waves()
    shuffled = daily.predict(frame.sample(frac=1, random_state=0))
    alone = daily.predict(frame[frame.unique_id == "s3"].tail(100).drop(columns="unique_id"))
    together = shuffled[shuffled.unique_id == "s3"].drop(columns="unique_id")
    pd.testing.assert_frame_equal(alone, together.reset_index(drop=True), rtol=1e-4)


def test_forecasts_scale_with_the_series(daily):
    frame = waves()
    for factor in (1e-9, 1e12):
        scaled = quantiles(daily, frame.assign(y=frame.y * factor))
        np.testing.assert_allclose(scaled / factor, quantiles(daily, frame), rtol=1e-3)


@pytest.mark.parametrize("length", [1, 2, 5, 30])
def test_a_new_series_with_a_short_and_gappy_history_is_forecast(daily, length):
    frame = waves(1, length, seed=5).assign(unique_id="new")
    frame.loc[1::4, "y"] = np.nan
    found = quantiles(daily, frame, DECILES)
    assert np.isfinite(found).all()
    assert (np.diff(found) > 0).all()
    assert 0.4 < found[:, 4].mean() / frame.y.mean() < 2.5


def test_missing_values_are_counted_and_an_empty_history_is_named(daily):
    frame = waves()
    frame.loc[frame.unique_id == "s2", "y"] = np.nan
    with pytest.warns(UserWarning, match="left out 200 of 1200 rows"):
        forecaster(n_rounds=1).fit(frame)
    with pytest.raises(ValueError, match="series 's2' has no known 'y'"):
        daily.predict(frame)


@pytest.mark.parametrize("value", [5000.0, 0.0, 0.37])
def test_a_constant_series_stays_constant(value):
    frame = single(np.full(60, value, dtype=np.float32))
    forecast = forecaster(n_rounds=1).fit(frame).predict(frame)
    assert (forecast.drop(columns="ds") == np.float32(value)).all(axis=None)


def test_a_trend_goes_on_past_the_values_of_training():
    y = 1e6 + 2 * np.arange(307) + np.random.default_rng(0).normal(size=307)
    model = forecaster(steps_per_round=100).fit(single(y[:200]))
    np.testing.assert_allclose(
        model.predict(single(y[:300]))["mean"], 1e6 + 2 * np.arange(300, 307), atol=2, rtol=0
    )


def test_a_wild_value_in_training_or_in_the_context_does_little_harm():
    frame = waves(2, 200)
    frame.loc[[60, 190, 399], "y"] = 1e9, -1e7, 1e7
    found = forecaster(steps_per_round=100).fit(frame).predict(frame)
    # The season swings by 30% and the noise is 5%, so a flat forecast would fail.
    clean = waves(2, 200).assign(day=lambda f: f.ds.dt.day_of_week).groupby(["unique_id", "day"]).y
    truth = clean.mean()[list(zip(found.unique_id, found.ds.dt.day_of_week, strict=True))]
    np.testing.assert_allclose(found["mean"], truth, rtol=0.1)
    np.testing.assert_allclose(found[["q0.1", "q0.9"]] / truth.to_numpy()[:, None], 1, atol=0.2)


def test_forecasts_follow_a_lasting_shift_that_training_never_saw():
    frame, shifted = waves(1, 1000), waves(1, 1007)
    shifted.loc[990:, "y"] /= 3
    found = forecaster(steps_per_round=200).fit(frame).predict(shifted[:1000])["q0.5"]
    assert found.mean() == pytest.approx(shifted.y[1000:].mean(), rel=0.2)


def test_counts_with_long_runs_of_zeros_stay_counts():
    rng, frame = np.random.default_rng(0), waves(8)
    frame["y"] = rng.poisson(3, 1600) * (rng.random(1600) < 0.2) * (np.arange(1600) % 400 < 300)
    model = forecaster(steps_per_round=100).fit(frame)
    law = model.predict_dist(frame)
    for values in (law.sample([50]), law.quantiles([0, *DECILES])):
        assert values.min() == 0
        assert values.equal(values.round())
    assert law.point_mass(0)[::2].mean() == pytest.approx(0.81, abs=0.08)
    assert law.mean[::2].mean() == pytest.approx(0.6, abs=0.25)
    assert law.point_mass(0)[1::2].mean() > 0.88
    assert law.mean[1::2].mean() < 0.2

    # Without regularisation, the learner is sure of every ended series.
    options = {"weight_decay": 0, "holdout": 0, "n_rounds": 1, "steps_per_round": 400}
    assert forecaster(**options).fit(frame).predict_dist(frame).mean[1::2].max() < 0.2


def test_inferred_bounds_hold_until_a_history_breaks_them():
    frame = waves().assign(
        y=lambda f: (f.y / f.groupby("unique_id").y.transform("mean") * 2 - 1.5).clip(0, 1)
    )
    model = forecaster().fit(frame)
    found = quantiles(model, frame, [0, 0.001, 0.999, 1])
    assert (found.min(), found.max()) == (0, 1)
    assert (quantiles(model, frame.assign(y=frame.y * 10 - 5))[:, 1] < -1).any()
    bounded = forecaster(bounds=(-1, 2), n_rounds=1).fit(frame)
    assert quantiles(bounded, frame.assign(y=frame.y * 10 - 5)).min() == -1


def test_changing_values_after_an_origin_changes_neither_its_inputs_nor_its_forecast(sales):
    frame, model = sales
    later = frame.groupby("unique_id").cumcount(ascending=False) < 14
    beyond = frame.groupby("unique_id").cumcount(ascending=False) < 7
    changed = frame.assign(
        y=frame.y.mask(later, -1e9 - 0.5),
        visits=frame.visits.mask(later, 1e9),
        promotion=frame.promotion.mask(beyond, 9),
    )
    seen, forecasts = [], []
    hook = model.ensemble_.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for rows in (frame, changed):
        result = model.backtest(rows, n_windows=2).forecasts
        forecasts.append(result[result.cutoff == result.cutoff.min()].drop(columns="y"))
    hook.remove()
    assert seen[0][::2].equal(seen[1][::2])
    assert not seen[0][1::2].equal(seen[1][1::2])
    # A median rounds differently beside other rows.
    pd.testing.assert_frame_equal(*forecasts, rtol=1e-5)
    direct = model.predict(frame[~later], DECILES, future=frame[later])
    np.testing.assert_allclose(direct["mean"], forecasts[0]["mean"], rtol=1e-4)


def test_a_rehearsal_is_judged_on_the_latest_dates_and_the_members_learn_from_them(monkeypatch):
    frame, trained = waves(), []
    frame = frame[(frame.unique_id != "s0") | (frame.ds < frame.ds[120])]  # One series ends early.

    def recording(rows, weights, *sizes):
        slots = rows.windowing.ahead(rows.ids).flatten()
        trained.append(rows.panel.times(slots[weights[0] > 0]).max())
        return draw_batches(rows, weights, *sizes)

    monkeypatch.setattr("gmbtorch.boosting.threaded.draw_batches", recording)
    judged = forecaster().fit(frame).splits_["fold 1"].get_level_values("ds")
    assert trained[0] < judged.min() <= frame.ds.max() - pd.Timedelta(days=14)
    assert trained[1:] == [judged.max()] * 3 == [frame.ds.max()] * 3


def test_each_step_of_a_window_has_its_own_weight_and_is_drawn_by_it(daily, monkeypatch):
    monkeypatch.setattr(WindowRows, "_shifted_share", 0)
    monkeypatch.setattr("gmbtorch.data.series.rows._YOUNG_SHARE", 0)
    panel = daily.encoder_(daily.encoder_.read(waves(1, 20), None), 7)
    rows = WindowRows.of(panel, daily.windowing_, seed=0)
    weights = rows.weights * torch.rand(19 * 7)
    drawn = torch.zeros(19 * 7)
    for _, y, index in draw_batches(rows, [weights], size=19, steps=300, seed=0):
        torch.testing.assert_close(y, rows.y[index], atol=1e-4, rtol=0)
        drawn += index.bincount(minlength=19 * 7)
    np.testing.assert_allclose(drawn / drawn.sum(), weights / weights.sum(), atol=1.5e-3)
    assert not drawn[rows.weights == 0].any()


def test_a_known_promotion_raises_the_forecast_for_its_day(sales):
    frame, model = sales
    history, future = frame.groupby("unique_id").head(243), frame.groupby("unique_id").tail(7)
    third = (future.groupby("unique_id").cumcount() == 2).astype(int)
    plain, raised = (
        model.predict(history, future=future.assign(promotion=p))["mean"] for p in (0, third)
    )
    lifts = (raised / plain).to_numpy().reshape(8, 7).mean(0)
    np.testing.assert_allclose(lifts, np.exp(0.6 * (np.arange(7) == 2)), rtol=0.15)


def test_stray_spaces_make_no_new_series_or_level(sales):
    frame, model = sales
    history, untidy = frame.groupby("unique_id").cumcount() < 243, frame.copy()
    untidy.loc[[240, 245], ["unique_id", "format"]] = "shop\u00a01 ", f" {frame.format[0]}"
    found, expected = (model.predict(f[history], future=f) for f in (untidy, frame))
    pd.testing.assert_frame_equal(found, expected)


def test_a_gap_in_the_future_covariates_is_named(sales):
    frame, model = sales
    history, future = frame.groupby("unique_id").head(243), frame.groupby("unique_id").tail(7)
    blank = future.assign(promotion=future.promotion.mask(future.index == 495))
    for broken in (future.drop(495), blank):
        with pytest.raises(ValueError, match="series 'shop 2' at 2023-09-03"):
            model.predict(history, future=broken)
    with pytest.raises(ValueError, match=r"future must give \['promotion'\]"):
        model.predict(history)
    with pytest.raises(ValueError, match="'format' changes within series 'shop 1'"):
        model.predict(history.assign(format=history.format.mask(history.index == 3, "web")))


def test_intervals_hold_at_each_step_and_for_the_total_of_a_random_walk():
    y = np.random.default_rng(0).normal(size=(600, 106)).cumsum(1)
    frame = pd.DataFrame(
        {
            "unique_id": np.arange(600).repeat(100),
            "ds": np.tile(np.arange(100), 600),
            "y": y[:, :100].ravel(),
        }
    )
    model = forecaster(6, steps_per_round=150, batch_size=128).fit(frame[:15_000])
    assert len(model.ensemble_.sharpness) == 6
    lower, upper = model.predict_dist(frame).interval(0.8).unbind(-1)
    cover = norm(y[:, 99:100], np.sqrt(np.arange(1, 7))).cdf
    np.testing.assert_allclose((cover(upper) - cover(lower)).mean(0), 0.8, atol=0.04)

    paths = model.sample_paths(frame, 300, random_state=0)
    lower, upper = paths.groupby("unique_id").sum().quantile([0.1, 0.9], axis=1).to_numpy()
    total = norm(6 * y[:, 99], np.sqrt(np.square(np.arange(1, 7)).sum()))
    assert (total.cdf(upper) - total.cdf(lower)).mean() == pytest.approx(0.8, abs=0.04)
    pd.testing.assert_frame_equal(paths, model.sample_paths(frame, 300, random_state=0))


def test_many_series_are_forecast_without_a_call_for_each(daily):
    def calls(n_series):
        frame, events = waves(n_series, 20), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            daily.predict(frame)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(1000) < 12 * calls(20)


class Recurrent(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.gru, self.head = nn.GRU(in_features, 8, batch_first=True), nn.Linear(8, out_features)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


@pytest.mark.parametrize(
    "options",
    [
        {"learner": Recurrent, "context": 14},
        {"geometry": "tv", "surrogate": "hinge"},
        {"start": "warm", "shrinkage": 1.0},
        {"horizon": 1, "holdout": 0.0},
        {"horizon": 40, "seasons": []},
    ],
    ids=lambda options: "-".join(options),
)
def test_other_options_train_certify_and_reload(options, tmp_path):
    frame = waves(3, 100)
    model = forecaster(**options).fit(frame)
    certificate = model.certificate_
    assert certificate.exceedance <= certificate.margin_bound <= certificate.product_bound
    model.save(tmp_path)
    loaded = gmb.load(tmp_path, learner=options.get("learner"))
    pd.testing.assert_frame_equal(loaded.predict(frame), model.predict(frame), check_exact=True)


def test_a_saved_forecaster_predicts_the_same_in_a_process_without_lightning(sales, tmp_path):
    frame, model = sales
    model.save(tmp_path)
    frame.to_pickle(tmp_path / "frame")
    code = (
        "import sys, pandas, gmbtorch; frame = pandas.read_pickle('frame');"
        "gmbtorch.load('.').backtest(frame, 4).forecasts.to_pickle('found');"
        "assert not {'lightning', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    expected = model.backtest(frame, 4).forecasts
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "found"), expected, check_exact=True)


def test_a_resumed_fit_equals_an_undisturbed_one(tmp_path):
    frame = waves(3, 100)
    with pytest.raises(InterruptedError):
        forecaster().fit(frame, callbacks=[Interrupt(3)], checkpoint_dir=tmp_path)
    resumed = forecaster().fit(frame, callbacks=[Interrupt(1)], checkpoint_dir=tmp_path)
    expected = forecaster().fit(frame).predict(frame)
    pd.testing.assert_frame_equal(resumed.predict(frame), expected, check_exact=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"seasons": 7}, "seasons must be a list"),
        ({"context": 3}, "context must hold a season of 7"),
        ({"time_column": "day"}, r"lacks the columns \['day'\]"),
        ({"id_column": "shop"}, "set id_column"),
        ({"future_covariates": ["y"]}, "'y' is given more than one role"),
        ({"freq": "W"}, "no whole number of steps of W"),
        ({"freq": "0h"}, "freq must be"),
        ({"timezone": "Mars/Olympus"}, "timezone must be"),
        ({"target_column": "mean"}, "rename column 'mean'"),
        ({"bounds": (0, 1)}, "outside the bounds"),
        ({"learner": "mlp"}, "is for tables"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        forecaster(**options).fit(waves(2, 30))
