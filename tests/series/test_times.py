import numpy as np
import pandas as pd
import pytest
import torch
from support import forecaster, waves

from gmbtorch.data.series.encoder import PanelEncoder
from gmbtorch.data.series.frames import ColumnRoles, tidy
from gmbtorch.data.series.seasons import default_seasons


def panel_of(frame, ahead=3, freq=None, timezone=None):
    roles = ColumnRoles("unique_id", "ds", "y", timezone=timezone)
    rows = tidy(frame, roles, ["y"], "df", freq)
    return PanelEncoder.fit(rows, roles, freq)(rows, ahead)


def next_times(ds, ahead=3, **options):
    panel = panel_of(pd.DataFrame({"ds": ds, "y": np.arange(len(ds))}), ahead, **options)
    return panel.times(panel.stops + torch.arange(ahead))


REGULAR = [
    ("15min", "2024-01-01", None),
    ("h", "2024-01-01", "Asia/Kolkata"),
    ("h", "2024-03-29 12:00", "Europe/Berlin"),
    ("h", "2024-10-25 13:00", "Europe/Berlin"),
    ("D", "2024-02-24 09:30", "Europe/Berlin"),
    ("D", "2024-03-01", "America/New_York"),
    ("B", "2024-01-01", None),
    ("W-SUN", "2024-01-01", None),
    ("28D", "2024-01-01", None),
    ("ME", "2021-01-31", None),
    ("MS", "2021-01-01", "Europe/Berlin"),
    ("BME", "2021-01-01", None),
    ("QE", "2001-01-01", None),
    ("QS-FEB", "2001-01-01", None),
    ("YS", "1980-01-01", None),
    ("YE-JUN", "1980-01-01", None),
]


@pytest.mark.parametrize(("freq", "start", "zone"), REGULAR)
def test_times_go_on_as_in_pandas_despite_gaps_and_disorder(freq, start, zone):
    times = pd.date_range(start, periods=41, freq=freq, tz=zone)
    given = np.random.default_rng(0).permutation(np.delete(np.arange(35), [3, 10, 11]))
    found = next_times(times[given], ahead=6)
    assert found.tolist() == times[35:].tolist()
    assert found.dtype == times.dtype


def test_the_middle_of_each_month_periods_and_integer_steps_go_on():
    middles = pd.date_range("2023-01-01", periods=15, freq="MS") + pd.Timedelta(days=14)
    assert next_times(middles[:12]).tolist() == middles[12:].tolist()
    assert next_times(pd.period_range("2023-01", periods=12, freq="M"))[0] == pd.Timestamp("2024")
    assert next_times([1993, 1998, 2008, 2013]).tolist() == [2018, 2023, 2028]


def test_dates_written_as_numbers_are_dates():
    assert next_times([20240227, 20240228, 20240229])[0] == pd.Timestamp("2024-03-01")
    assert next_times([202311, 202312, 202401])[0] == pd.Timestamp("2024-02-01")
    assert next_times([202311, 202312, 202313], freq=1)[0] == 202314


def test_six_hourly_times_stay_on_the_wall_clock_across_a_change():
    times = pd.date_range("2024-03-25", periods=43, freq="6h").tz_localize("Europe/Berlin")
    assert next_times(times[:40]).tolist() == times[40:].tolist()


def test_weeks_may_start_on_different_days():
    frame = pd.concat([waves(1, 9, freq=day).assign(unique_id=day) for day in ("W-MON", "W-FRI")])
    panel = panel_of(frame)
    assert panel.times(panel.stops).day_name().tolist() == ["Monday", "Friday"]


def test_an_absent_day_is_a_missing_value():
    days = pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04"])
    panel = panel_of(pd.DataFrame({"ds": days, "y": [1, 2, 4]}), ahead=0)
    np.testing.assert_array_equal(panel.values, [1, 2, np.nan, 4])


def test_exact_repeats_merge_and_conflicts_are_named():
    frame = waves(2, 10)
    repeated = pd.concat([frame, frame.iloc[[12, 12]]])
    np.testing.assert_array_equal(panel_of(repeated).values, panel_of(frame).values)
    with pytest.raises(ValueError, match="series 's1' has two rows at 2023-01-04"):
        panel_of(pd.concat([frame, frame.iloc[[12]].assign(y=0)]))


def test_text_keeps_its_offset_and_a_clock_change_needs_the_zone():
    india = pd.date_range("2024-01-01", periods=5, freq="h", tz="Asia/Kolkata")
    assert str(next_times(india.astype(str))[0]) == "2024-01-01 05:00:00+05:30"
    autumn = pd.date_range("2024-10-26 20:00", periods=13, freq="h", tz="Europe/Berlin")
    for written in (autumn[:10].astype(str), autumn[:10].tz_localize(None)):
        with pytest.raises(ValueError, match="set timezone"):
            next_times(written)
        assert next_times(written, timezone="Europe/Berlin").tolist() == autumn[10:].tolist()


def test_a_time_between_steps_is_named():
    times = pd.date_range("2024-01-01", periods=9, freq="h").insert(2, "2024-01-01 01:07")
    with pytest.raises(ValueError, match=r"01:07:00, which is no whole number of steps of h"):
        next_times(times)


def test_a_history_in_another_zone_gets_the_same_forecast_in_that_zone():
    frame = waves(2, 300, season=24, freq="h", tz="Asia/Kolkata")
    model = forecaster(n_rounds=1).fit(frame)
    local, utc = model.predict(frame), model.predict(frame.assign(ds=frame.ds.dt.tz_convert("UTC")))
    pd.testing.assert_frame_equal(utc, local.assign(ds=local.ds.dt.tz_convert("UTC")))
    with pytest.raises(ValueError, match="fitted on timestamps with a time zone"):
        model.predict(frame.assign(ds=frame.ds.dt.tz_localize(None)))


@pytest.mark.parametrize(
    ("freq", "seasons"),
    [("h", [24, 168]), ("D", [7]), ("B", [5]), ("W", [52]), ("MS", [12]), ("QE", [4])],
)
def test_the_calendar_gives_the_seasons(freq, seasons):
    assert default_seasons(panel_of(waves(1, 300, freq=freq))) == seasons


@pytest.mark.parametrize("season", [4, 12, 24, 52, None])
def test_the_values_give_the_season_of_integer_steps(season):
    frame = waves(5, 400, season or 1, noise=0.3)
    walk = np.random.default_rng(1).normal(0, 0.2, 2000).cumsum()
    frame = frame.assign(ds=frame.groupby("unique_id").cumcount(), y=frame.y + walk)
    assert default_seasons(panel_of(frame)) == ([season] if season else [])
