"""Sample weights and censored values."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import poisson
from support import forecaster, waves

import gmbtorch as gmb
from gmbtorch.data.series.imputation import impute

TINY = {"n_rounds": 1, "steps_per_round": 10}


def assert_same_forecasts(first, second, frame):
    pd.testing.assert_frame_equal(first.predict(frame), second.predict(frame), rtol=1e-4)


def test_weights_stay_with_their_rows_and_only_their_ratios_matter():
    frame = waves(3, 80).assign(w=np.random.default_rng(0).uniform(0.1, 3, 240))
    shuffled = frame.sample(frac=1, random_state=0).sort_values("unique_id", kind="stable")
    by_name = forecaster(**TINY).fit(frame, sample_weight="w")
    by_row = forecaster(**TINY).fit(shuffled, sample_weight=4 * shuffled.w.to_numpy())
    assert_same_forecasts(by_name, by_row, frame.drop(columns="w"))
    equal = forecaster(**TINY).fit(frame, sample_weight=np.full(240, 7))
    assert_same_forecasts(equal, forecaster(**TINY).fit(frame), frame)


def test_a_row_of_weight_zero_has_no_influence():
    frame = waves(3, 80)
    weights = (frame.index % 9 > 0).astype(float)
    spoiled = frame.assign(y=frame.y.where(weights > 0, -1e6 * frame.y))
    models = (forecaster(**TINY).fit(rows, sample_weight=weights) for rows in (frame, spoiled))
    assert_same_forecasts(*models, frame)


def test_the_heavier_rows_decide_what_an_event_does():
    """An event doubles half of the values and leaves the others, and nothing tells them apart."""
    rng, frame = np.random.default_rng(0), waves(6, 207, noise=0.2)
    frame["event"] = (rng.random(len(frame)) < 0.15) | (frame.ds == frame.ds.max())
    is_doubled = frame.event & (rng.random(len(frame)) < 0.5)
    is_past = frame.ds < frame.ds.unique()[200]
    history = frame.assign(y=frame.y * (1 + is_doubled))[is_past]
    weights = np.where(frame.event & ~is_doubled, 0.02, 1)[is_past]
    model = forecaster(future_covariates=["event"], n_rounds=1, steps_per_round=100)
    forecast = model.fit(history, sample_weight=weights).predict(frame[is_past], future=frame)
    lifts = forecast["q0.5"].to_numpy() / frame.y[~is_past].to_numpy()
    assert lifts[6::7].mean() > 1.7


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ({"sample_weight": "w"}, "names the column 'w'"),
        ({"sample_weight": [1, 2]}, "a value for each of 30 rows"),
        ({"sample_weight": np.full(30, -1)}, "non-negative"),
        ({"censored": "out"}, "names the column 'out'"),
        ({"censored": np.arange(30)}, "not true or false"),
        ({"censored": np.ones(30)}, "no outcome is known"),
    ],
)
def test_wrong_marks_are_named(marks, cause):
    with pytest.raises(ValueError, match=cause):
        forecaster(**TINY).fit(waves(1, 30), **marks)


def test_imputed_values_have_the_true_mean_and_spread():
    truth = -3 + torch.randn(400, 60, dtype=torch.float64)
    past = truth.clamp_max(-2.75)  # This caps 40%.
    filled = impute(past, past.where(past < truth, torch.nan), torch.tensor([[False]]), 7, 0.0)
    assert (filled >= past).all()
    assert filled[past == truth].equal(truth[past == truth])
    assert (filled.mean(), filled.std()) == pytest.approx((-3, 1), abs=0.05)


@pytest.fixture(scope="module")
def stock_outs():
    """Sales of which 40% are capped by the stock, with the true mean `demand`, and their model."""
    rng, days = np.random.default_rng(0), pd.date_range("2023-01-01", periods=157)
    promotion = rng.random((20, 157)) < 0.1
    demand = rng.lognormal(3, 0.5, (20, 1)) * np.exp(0.6 * promotion)
    stock, wanted = np.ceil(demand * rng.uniform(0.5, 1.7, demand.shape)), rng.poisson(demand)
    columns = {"y": np.minimum(wanted, stock), "out": wanted >= stock, "demand": demand}
    index = pd.MultiIndex.from_product([range(20), days], names=["unique_id", "ds"])
    columns = {name: v.ravel() for name, v in (columns | {"promotion": promotion}).items()}
    frame = pd.DataFrame(columns, index).reset_index()
    history = frame[frame.ds < days[150]]
    model = forecaster(future_covariates=["promotion"], n_rounds=1, steps_per_round=120)
    return frame, history, model.fit(history, censored="out")


def test_demand_is_forecast_from_sales_that_the_stock_capped(stock_outs, tmp_path):
    frame, history, model = stock_outs
    model.save(tmp_path)
    forecast = gmb.load(tmp_path).predict(history, [0.1, 0.9], future=frame)
    demand = frame.demand[frame.ds > history.ds.max()].to_numpy()
    assert history.y.sum() / history.demand.sum() < 0.9
    assert forecast["mean"].sum() == pytest.approx(demand.sum(), rel=0.04)
    assert poisson(demand).cdf(forecast["q0.9"]).mean() == pytest.approx(0.92, abs=0.04)
    assert poisson(demand).cdf(forecast["q0.1"]).mean() == pytest.approx(0.12, abs=0.05)


def test_days_without_any_stock_do_not_lower_the_forecast(stock_outs):
    frame, history, model = stock_outs
    is_empty = history.ds > history.ds.max() - pd.Timedelta(days=10)
    empty = history.assign(y=history.y.mask(is_empty, 0), out=history.out | is_empty)
    usual, found = (model.predict(rows, future=frame)["mean"].sum() for rows in (history, empty))
    assert found == pytest.approx(usual, rel=0.05)


def test_a_history_must_say_what_is_censored(stock_outs):
    frame, history, model = stock_outs
    with pytest.raises(ValueError, match="names the column 'out'"):
        model.predict(history.drop(columns="out"), future=frame)


def test_flags_without_a_column_are_remembered_for_the_rows_of_training(tmp_path):
    frame = waves(3, 80)
    frame["out"] = frame.y > frame.groupby("unique_id").y.transform("median")
    history, bare = frame[frame.ds < frame.ds[70]], frame.drop(columns="out")
    by_name = forecaster(**TINY).fit(history, censored=history.out)
    forecaster(**TINY).fit(history, censored=history.out.to_numpy()).save(tmp_path)
    remembered = gmb.load(tmp_path)
    pd.testing.assert_frame_equal(
        remembered.predict(bare.loc[history.index]), by_name.predict(history)
    )
    with pytest.raises(ValueError, match="censored= as the name of a column"):
        remembered.predict(bare)
    with pytest.raises(ValueError, match="a refit needs that too"):
        remembered.backtest(bare, refit=True)


def test_a_backtest_refits_with_the_marks_of_the_earlier_rows():
    frame = waves(3, 80).assign(w=lambda f: 1 + f.index % 3, out=lambda f: f.index % 4 == 0)
    history = frame[frame.ds < frame.ds[73]]
    direct = forecaster(**TINY).fit(history, sample_weight="w", censored="out")
    by_row = {"sample_weight": frame.w.to_numpy(), "censored": frame.out.to_numpy()}
    for result in (
        forecaster(**TINY).backtest(frame, **by_row),
        direct.backtest(frame, refit=True, sample_weight="w"),
    ):
        np.testing.assert_allclose(
            result.forecasts["mean"], direct.predict(history)["mean"], rtol=1e-4
        )


def test_filled_zeros_are_not_censored():
    frame = waves(1, 60).assign(out=lambda f: f.index % 3 == 0)[lambda f: f.index % 3 != 1]
    model = forecaster(absent="zero", freq="D", **TINY).fit(frame, censored="out")
    panel = model.encoder_(model.encoder_.read(frame, "zero"), 0)
    assert (panel.values[1::3] == 0).all()
    assert panel.censored.tolist() == [True, False, False] * 20
