import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss
from support import forecaster, waves

import gmbtorch as gmb


def test_scores_match_a_loop_over_series_and_windows(daily):
    frame = waves(length=221)
    frame.loc[[215, 430], "y"] = np.nan
    result = daily.backtest(frame, n_windows=3)
    assert result.model is daily
    rows = result.forecasts.dropna()
    assert len(rows) == result.n_values == 6 * 21 - 2
    pd.testing.assert_series_equal(
        rows.merge(frame, on=["unique_id", "ds"]).eval("y_x - y_y"), pd.Series(np.zeros(124))
    )
    assert ((rows.ds - rows.cutoff).dt.days == rows.ahead).all()

    by_day = frame.pivot(index="ds", columns="unique_id", values="y")
    scale = rows.unique_id.map(by_day[:200].diff(7).abs().mean())
    naive = by_day.shift(7).fillna(by_day.shift(14))
    naive = np.array([naive.loc[row.ds, row.unique_id] for row in rows.itertuples()])
    for scores, kept in [
        (result.scores.unstack(), rows.ahead > 0),
        (result.by_step.loc[2], rows.ahead == 2),
    ]:
        part = rows[kept]
        losses = [mean_pinball_loss(part.y, part[f"q0.{k}"], alpha=k / 10) for k in range(1, 10)]
        assert scores["model", "WQL"] == pytest.approx(2 * np.mean(losses) / part.y.abs().mean())
        assert scores["model", "MASE"] == pytest.approx(
            ((rows.y - rows["q0.5"]).abs() / scale)[kept].mean()
        )
        assert scores["seasonal naive", "MASE"] == pytest.approx(
            ((rows.y - naive).abs() / scale)[kept].mean()
        )
        assert scores["model", "80% coverage"] == pytest.approx(
            part.y.between(part["q0.1"], part["q0.9"]).mean()
        )
    assert pytest.approx(result.by_step.model.WQL[1]) == result.up_to(1).scores.model.WQL


def test_windows_that_training_saw_are_never_scored():
    frame = waves(3, 100)
    model = forecaster().fit(frame)
    earlier = forecaster().fit(frame.groupby("unique_id").head(86))
    for start in (model, forecaster()):
        found = start.backtest(frame, n_windows=2)
        assert found.model is not start
        pd.testing.assert_frame_equal(found.forecasts, earlier.backtest(frame, 2).forecasts)
    assert earlier.backtest(frame, 5, refit=False).n_values == 3 * 14
    for rows in (frame, frame[:100].drop(columns="unique_id")):
        with pytest.raises(ValueError, match="trained on all these windows"):
            model.backtest(rows, refit=False)
    assert model.backtest(frame.assign(unique_id=frame.unique_id + "x")).model is model


def test_short_series_give_the_windows_that_they_have(daily):
    frame = pd.concat([waves(1, 16), waves(1, 5).assign(unique_id="b")]).assign(
        unique_id=lambda f: f.unique_id + "x"
    )
    # Both series' windows start on the days 3 and 10, and the second series ends on day 5.
    assert daily.backtest(frame, n_windows=9).n_values == 14 + 3
    with pytest.raises(ValueError, match="lower n_windows"):
        forecaster().backtest(frame, n_windows=9)


def test_scores_at_the_users_levels_match_a_weighted_loop(daily):
    frame = waves(length=221).assign(w=lambda f: f.index % 4)
    result = daily.backtest(frame, 3, quantiles=[0.95, 0.05], sample_weight="w")
    rows = result.forecasts.merge(frame[["unique_id", "ds", "w"]])
    assert result.n_values == (rows.w > 0).sum()
    for scores, part in [
        (result.scores.model, rows),
        (result.by_series.model.loc["s2"], rows[rows.unique_id == "s2"]),
    ]:
        size, w = np.average(part.y, weights=part.w), part.w
        losses = [
            mean_pinball_loss(part.y, part[f"q{q}"], alpha=q, sample_weight=w) for q in (0.05, 0.95)
        ]
        expected = {
            "WQL": 2 * np.mean(losses) / size,
            "relative bias": np.average(part["mean"], weights=w) / size - 1,
            "90% coverage": np.average(part.y.between(part["q0.05"], part["q0.95"]), weights=w),
            "service level q0.95": np.average(part.y <= part["q0.95"], weights=w),
        }
        assert scores[list(expected)].to_dict() == pytest.approx(expected)
    assert result.window_losses.model.sum() == pytest.approx(result.scores.model.WQL)

    sold = np.minimum(rows.y, rows["q0.95"])
    assert result.service.loc[0.95].to_dict() == pytest.approx(
        {
            "service level": result.scores.model["service level q0.95"],
            "fill rate": rows.w @ sold / (rows.w @ rows.y),
            "left over": np.average(rows["q0.95"] - sold, weights=rows.w),
        }
    )


@pytest.mark.parametrize("quantiles", [[], [0, 0.5], [95]])
def test_bad_levels_are_refused_before_any_fit(quantiles):
    with pytest.raises(ValueError, match="must be"):
        forecaster().backtest(None, quantiles=quantiles)


@pytest.mark.parametrize("over_horizon", [False, True])
def test_the_backtest_of_totals_is_that_of_predict_totals(daily, over_horizon):
    frame = waves(length=214).assign(pair=lambda f: f.index // 428)
    result = daily.backtest(frame, 2).totals("pair", over_horizon)
    starts, keys = frame.ds[[200, 207]], ["pair"] if over_horizon else ["pair", "ds"]
    for start, (_, rows) in zip(starts, result.forecasts.groupby("cutoff"), strict=True):
        expected = daily.predict_totals(frame[frame.ds < start], "pair", over_horizon=over_horizon)
        pd.testing.assert_frame_equal(
            rows[list(expected)].reset_index(drop=True), expected, rtol=5e-3
        )
        truth = frame[frame.ds.between(start, start + pd.Timedelta(days=6))]
        np.testing.assert_allclose(rows.y, truth.groupby(keys).y.sum())

    by_day = frame.pivot_table("y", "ds", "pair", "sum")
    errors = (by_day.shift(7) - by_day)[200:].to_numpy().reshape(2, 7, 3)
    errors = errors.sum(1) if over_horizon else errors
    assert pytest.approx(np.sqrt(np.mean(errors**2))) == result.scores["seasonal naive"].RMSE
    assert result.by_series.index.tolist() == [0, 1, 2]


def test_unknown_values_are_left_out_of_totals_and_of_their_forecasts(daily):
    frame = waves(length=214).assign(pair=lambda f: f.index // 428, one=lambda f: f.index // 214)
    frame.loc[[201, 415, 630], "y"] = np.nan
    result = daily.backtest(frame, 2)
    known = result.forecasts.dropna().merge(frame).groupby(["pair", "ds"])[["mean", "y"]].sum()
    totals = result.totals("pair").forecasts.dropna().set_index(["pair", "ds"])
    pd.testing.assert_frame_equal(totals[["mean", "y"]], known, rtol=1e-6)

    levels = result.up_to(3).by_level(["pair", "one"]).model
    assert levels.index.tolist() == ["series", "pair/one", "pair", "total"]
    np.testing.assert_allclose(levels["relative bias"], levels["relative bias"].series, rtol=1e-3)
    assert levels.WQL["pair/one"] == pytest.approx(result.up_to(3).scores.model.WQL, rel=1e-5)
    assert result.by_level(over_horizon=True).index.tolist() == ["series", "total"]


@pytest.mark.parametrize("rise", [1, 1.04])
def test_sold_out_days_are_scored_as_their_demand_would_be(daily, rise):
    """The scores of capped sales flatter a low forecast, and so would leaving those days out."""
    demand = waves(200, 207)
    demand.loc[demand.index % 207 >= 200, "y"] *= rise
    plain = daily.backtest(demand, quantiles=[0.5, 0.8])
    # Stock is sometimes above any demand. Otherwise the top of its law could not be known.
    spare = np.random.default_rng(0).uniform(0.9, 1.35, len(plain.forecasts))
    stock = demand.merge(plain.forecasts.assign(stock=lambda f: f["mean"] * spare), "left").stock
    sales = demand.assign(y=np.fmin(demand.y, stock), out=demand.y >= stock)
    result = daily.backtest(sales, quantiles=[0.5, 0.8], censored="out")
    assert result.forecasts.censored.sum() == sales.out.sum() > 200
    np.testing.assert_allclose(result.service, plain.service, atol=0.02, rtol=0.03)
    losses = [r.scores.model[["WQL", "relative bias"]].abs() for r in (result, plain)]
    if rise == 1:
        np.testing.assert_allclose(*losses, atol=0.002)
    else:  # Stand-ins take the forecasts' shape, so they are exact only for right forecasts.
        assert (losses[0] / losses[1]).between(0.98, 1.15).all()
    totals = result.totals().scores.model["relative bias"]
    assert totals == pytest.approx(result.scores.model["relative bias"], abs=1e-6)


def test_the_fan_chart_draws_the_forecast(daily, tmp_path):
    frame = waves().replace({"s1": r"$\frac$"})
    figure = gmb.plots.fan_chart(daily, frame)
    figure.savefig(tmp_path / "fan.png")
    history, median = figure.axes[1].lines
    np.testing.assert_array_equal(history.get_ydata(), frame.y[376:400])
    np.testing.assert_allclose(median.get_ydata(), daily.predict(frame)["q0.5"][7:14], rtol=1e-4)
