import holidays
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from support import forecaster, waves

import gmbtorch as gmb
from gmbtorch.data.series.holiday_calendar import HolidayCalendar
from gmbtorch.data.series.time_grid import TimeGrid

LEVELS = np.geomspace(100, 400, 6)[:, None]


def features(times, place="US", freq=None):
    grid = TimeGrid.fit(
        pd.DatetimeIndex(times, freq=None), np.ones(len(times) - 1, dtype=bool), freq
    )
    calendar = HolidayCalendar.fit(place, times, grid)
    return pd.DataFrame(calendar(times, grid), times, calendar.features)


@pytest.mark.parametrize(
    ("freq", "period", "given"),
    [
        ("h", "D", None),
        ("D", "D", None),
        ("B", "D", None),
        ("W-MON", "W-SUN", None),  # Inferred weeks are dated by their start.
        ("W-SUN", "W-SUN", "W-SUN"),
        ("MS", "M", None),
        ("ME", "M", None),
        ("BME", "M", None),
        ("QS", "Q", None),
        ("QE", "Q", None),
    ],
)
def test_each_step_counts_the_holidays_of_its_period(freq, period, given):
    times = pd.date_range("2021-01-01", "2023-12-31", freq=freq)
    days = pd.DatetimeIndex(list(holidays.US(years=range(2020, 2025))))
    expected = days.to_period(period).value_counts().reindex(times.to_period(period), fill_value=0)
    np.testing.assert_array_equal(features(times, freq=given)["any holiday"], expected)


def test_a_holiday_has_its_name_and_its_neighbours_and_follows_the_local_clock():
    found = features(pd.date_range("2023-06-01", "2023-08-01", freq="h", tz="America/Los_Angeles"))
    days = {name: set(column.index[column > 0].strftime("%b %d")) for name, column in found.items()}
    assert days["Independence Day"] == {"Jul 04"}
    assert days["before a holiday"] == {"Jun 18", "Jul 03"}
    assert days["after a holiday"] == {"Jun 20", "Jul 05"}
    assert "Christmas Day" not in days


def test_a_subdivision_adds_its_own_holidays_and_names_ignore_the_locale(monkeypatch):
    times = pd.date_range("2023-01-01", "2023-12-31")
    bavaria, germany = features(times, "DE-BY"), features(times, "de")
    assert (bavaria["any holiday"]["2023-01-06"], germany["any holiday"]["2023-01-06"]) == (1, 0)
    monkeypatch.setenv("LANGUAGE", "en_US")
    pd.testing.assert_frame_equal(features(times, "DE"), germany)


@pytest.mark.parametrize("factor", [0, 0.5, 2])
def test_a_moving_holiday_is_forecast_by_a_saved_model(factor, tmp_path):
    days = pd.date_range("2022-06-01", "2024-03-28")  # Easter Monday is on 1 April.
    is_holiday = days.isin(pd.DatetimeIndex(list(holidays.BE(years=range(2022, 2025)))))
    sales = np.random.default_rng(0).poisson(np.where(is_holiday, factor, 1) * LEVELS)
    frame = pd.DataFrame(sales, columns=days.rename("ds")).rename_axis("unique_id").stack()
    frame = frame.rename("y").reset_index()
    clone(forecaster(holidays="BE", n_rounds=1)).fit(frame).save(tmp_path)
    means = gmb.load(tmp_path).predict_dist(frame).mean.numpy() / LEVELS
    np.testing.assert_allclose(means.mean(0), [1, 1, factor, factor, 1, 1, 1], atol=0.12)


def test_holidays_go_with_future_covariates():
    frame = waves(2, 200).assign(price=lambda f: np.sin(f.index))
    model = forecaster(holidays="US", future_covariates=["price"], n_rounds=1, steps_per_round=5)
    history = frame[frame.ds < "2023-07-01"]
    direct = model.fit(history).predict(history, future=frame)
    scored = model.backtest(frame[frame.ds < "2023-07-08"]).forecasts
    np.testing.assert_allclose(direct["mean"], scored["mean"], rtol=1e-4)


@pytest.mark.parametrize(
    ("place", "cause"),
    [("Atlantis", "code of a country"), (True, "code of a country"), ("US-XX", "has the parts")],
)
def test_an_unknown_place_is_named(place, cause):
    with pytest.raises(ValueError, match=cause):
        forecaster(holidays=place).fit(waves(1, 30))


def test_holidays_need_dates():
    with pytest.raises(ValueError, match="holidays needs dates"):
        forecaster(holidays="BE").fit(waves(1, 30).assign(ds=range(30)))
