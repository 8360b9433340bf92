"""Forecasts are for the steps that the series really have."""

import numpy as np
import pandas as pd
import pytest
from support import forecaster, waves

import gmbtorch as gmb


def brief(horizon=7, **options):
    return forecaster(horizon, n_rounds=1, steps_per_round=2, **options)


def next_times(times, horizon, **options):
    frame = pd.DataFrame(times) if isinstance(times, dict) else pd.DataFrame({"ds": times})
    frame["y"] = np.random.default_rng(0).normal(size=len(frame))
    return brief(horizon, **options).fit(frame).predict(frame).iloc[:, 0].tolist()


@pytest.mark.parametrize(
    ("freq", "pattern"),
    [("W-MON", "%G%V"), ("D", "%Y%j"), ("h", "%Y%m%d%H"), ("15min", "%Y%m%d%H%M")],
)
def test_packed_numbers_are_real_times(freq, pattern):
    times = pd.date_range(end="2024-01-29", periods=60, freq=freq)
    assert next_times(times[:54].strftime(pattern).astype(int), 6) == times[54:].tolist()


def test_packed_quarters_and_the_early_weeks_of_a_weekly_model_are_real_times():
    assert next_times([20221, 20222, 20223, 20224, 20231], 1) == [pd.Timestamp("2023-04-01")]
    assert next_times(range(202401, 202411), 1, freq="W") == [pd.Timestamp("2024-03-11")]


@pytest.mark.parametrize(
    "numbers",
    [
        [202351, 202352, 202353, 202401],
        [202311, 202312, 202313, 202401],
        [2351, 2352, 2401, 2402],
        [231230, 231231, 240101, 240102],
        pd.date_range("2023-01-01", periods=40).strftime("%d%m%Y").astype(int),
        [*range(20240201, 20240231)],
    ],
    ids=["no ISO week", "periods", "short weeks", "short days", "day first", "30 February"],
)
def test_unclear_packed_numbers_are_refused(numbers):
    with pytest.raises(ValueError, match=r"format is unclear|not a date that exists"):
        next_times(numbers, 1)


@pytest.mark.parametrize("start", [0, 95, 1990, 45_000, 200_000, 1_700_000_000])
def test_plain_steps_stay_steps(start):
    assert next_times(range(start, start + 130), 1) == [start + 130]


@pytest.mark.parametrize(("day", "months"), [(29, 1), (30, 1), (30, 3)])
@pytest.mark.parametrize("length", [4, 16, 28])
def test_a_day_that_february_lacks_is_one_step_a_month(day, months, length):
    first = pd.Timestamp(2022, 8, day)
    times = [first + pd.DateOffset(months=months * k) for k in range(length + 5)]
    assert next_times(times[:length], 5) == times[length:]


def test_quarters_may_end_in_different_months():
    ends = {name: pd.date_range("2020", periods=13, freq=name) for name in ("QE-DEC", "QE-JAN")}
    frame = pd.concat(waves(1, 12).assign(unique_id=k, ds=t[:12]) for k, t in ends.items())
    assert brief(1).fit(frame).predict(frame).ds.tolist() == [t[12] for t in ends.values()]


@pytest.mark.parametrize("freq", ["W", "2D", "MS"])
def test_a_coarser_series_is_refused_by_name(daily, freq):
    coarse = waves(1, 30, freq=freq).assign(unique_id="slow").drop(20)
    for act in (lambda: brief().fit(pd.concat([waves(), coarse])), lambda: daily.predict(coarse)):
        with pytest.raises(ValueError, match="series 'slow' has a row only every"):
            act()


def office_hours(times):
    return (times.day_of_week < 5) & (times.hour >= 9) & (times.hour <= 17)


def short_saturdays(times):
    return office_hours(times) | ((times.day_of_week == 5) & times.hour.isin([10, 11, 12]))


@pytest.mark.parametrize(
    ("freq", "is_open", "zone", "given_freq"),
    [
        ("h", office_hours, None, None),
        ("h", office_hours, None, "bh"),
        ("h", office_hours, "Europe/Berlin", None),
        ("30min", short_saturdays, None, None),
        ("D", lambda times: times.day_of_week != 6, None, None),
        ("D", lambda times: ~times.day_of_week.isin([4, 5]), "Asia/Dubai", "D"),
    ],
)
def test_steps_that_never_occur_are_not_forecast(freq, is_open, zone, given_freq):
    times = pd.date_range("2024-01-29", "2024-04-20", freq=freq, tz=zone)
    times = times[is_open(times)]
    n_past = int((times.tz_localize(None) < "2024-03-30").sum())
    found = next_times(times[:n_past].delete([7, 30]), 12, freq=given_freq)
    assert found == times[n_past : n_past + 12].tolist()


def test_two_working_weeks_show_the_weekend():
    times = pd.date_range("2024-01-01", "2024-01-13", freq="h")
    assert next_times(times[office_hours(times)], 1) == [pd.Timestamp("2024-01-15 09:00")]


def test_closed_steps_shape_the_seasons_survive_saving_and_refuse_a_row(tmp_path):
    frame = waves(2, 24 * 28, freq="h")
    open_rows = frame[office_hours(pd.DatetimeIndex(frame.ds))]
    brief().fit(open_rows).save(tmp_path)
    model = gmb.load(tmp_path)
    assert model.tuned_params_["seasons"] == [9, 45]
    assert model.predict(open_rows).ds[0] == pd.Timestamp("2023-01-30 09:00")
    with pytest.raises(ValueError, match=r"'s0' has a row at 2023-01-02 00:00.* training had none"):
        model.predict(frame)


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_are_absent_at_random_close_no_step(seed):
    times = pd.date_range("2024-01-01", periods=24 * 30, freq="h")
    kept = times[np.random.default_rng(seed).random(len(times)) < 0.5]
    assert next_times(kept, 168) == pd.date_range(kept[-1], periods=169, freq="h")[1:].tolist()


@pytest.fixture(scope="module")
def till():
    """Daily sales with their zeros, and the export that has a row only for a day with a sale."""
    frame = waves(8, 200).assign(y=np.random.default_rng(0).poisson(0.5, 1600))
    return frame, frame[frame.y > 0]


@pytest.mark.parametrize("price", [1, 2.49])
def test_absent_rows_that_may_be_zeros_need_the_users_word(till, daily, price):
    export = till[1].assign(y=till[1].y * price)
    for act in (lambda: brief().fit(export), lambda: daily.predict(export)):
        with pytest.raises(ValueError, match=r"series 's0' .* absent='zero' .* absent='missing'"):
            act()
    assert brief(absent="missing").fit(export).predict(export)["mean"].mean() > price


def test_one_shops_closing_days_need_the_users_word_but_a_sensors_gaps_do_not():
    frame = waves()
    closed = (frame.unique_id == "s2") & (frame.ds.dt.day_of_week == 6)
    with pytest.raises(ValueError, match=r"series 's2' has no row at 28 .* absent='zero'"):
        brief().fit(frame[~closed])
    gappy = frame.sample(frac=0.6, random_state=0)
    assert len(brief().fit(gappy).predict(gappy)) == 42


def test_absent_zeros_give_the_model_of_the_rows_with_their_zeros(till):
    frame, export = till
    since_first_sale = frame[frame.groupby("unique_id").y.cumsum() > 0]
    found = forecaster(absent="zero").fit(export).predict(export)
    pd.testing.assert_frame_equal(
        found, forecaster().fit(since_first_sale).predict(since_first_sale)
    )
    assert found["mean"].mean() == pytest.approx(0.5, rel=0.2)


def test_absent_zeros_need_their_future_covariates(till):
    with pytest.raises(ValueError, match=r"no row at .* \['price'\] are unknown there"):
        brief(absent="zero", future_covariates=["price"]).fit(till[1].assign(price=1.0))


HOURS = pd.date_range("2023-12-30", periods=62, freq="h")
MONTHS = pd.date_range("2020-01-01", periods=30, freq="MS")
WEEKS = pd.date_range("2020-10-05", periods=30, freq="W-MON")


@pytest.mark.parametrize(
    ("times", "parts"),
    [
        (HOURS, {"date": HOURS.date, "hour": HOURS.hour}),
        (HOURS, {"Tag": HOURS.strftime("%Y%m%d").astype(int), "Zeit": HOURS.strftime("%H.%M.%S")}),
        (HOURS, {"time": HOURS.strftime("%I:%M %p"), "date": HOURS.strftime("%Y-%m-%d")}),
        (HOURS, {name: getattr(HOURS, name) for name in ("day", "month", "year", "hour")}),
        (MONTHS, {"Jahr": MONTHS.year, "Monat": MONTHS.month}),
        (MONTHS, {"month": MONTHS.strftime("%B"), "year": MONTHS.year}),
        (MONTHS[::3], {"year": MONTHS[::3].year, "quarter": MONTHS[::3].quarter}),
        (WEEKS, {name: WEEKS.isocalendar()[name].to_numpy(int) for name in ("year", "week")}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_time_may_be_in_several_columns(times, parts):
    past = {name: values[:-2] for name, values in parts.items()}
    assert next_times(past, 2, time_column=list(parts)) == times[-2:].tolist()


@pytest.mark.parametrize(("freq", "stray"), [("min", "1970"), ("D", "1970"), ("h", "2099-12-31")])
def test_one_time_far_from_the_rest_is_refused_at_once(freq, stray):
    times = pd.date_range("2024-01-01", periods=2000, freq=freq).insert(5, pd.Timestamp(stray))
    with pytest.raises(ValueError, match=f"drop the rows at {stray}"):
        next_times(times, 1)
