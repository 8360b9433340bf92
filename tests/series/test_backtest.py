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


def test_the_fan_chart_draws_the_forecast(daily, tmp_path):
    frame = waves().replace({"s1": r"$\frac$"})
    figure = gmb.plots.fan_chart(daily, frame)
    figure.savefig(tmp_path / "fan.png")
    history, median = figure.axes[1].lines
    np.testing.assert_array_equal(history.get_ydata(), frame.y[376:400])
    np.testing.assert_allclose(median.get_ydata(), daily.predict(frame)["q0.5"][7:14], rtol=1e-4)
