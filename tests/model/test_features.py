import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gmbtorch.data.table.columns import kind_of
from gmbtorch.data.table.features import TableEncoder

DAYS = pd.date_range("2024-03-01", periods=3, freq="400h")
COLUMNS = [
    ("number", [1.5, np.nan, 3]),
    ("number", pd.array([1, None, 3], dtype="Int64")),
    ("number", [True, None, False]),
    ("number", pd.array([True, None, False], dtype="boolean")),
    ("number", [Decimal("1.5"), None, Decimal(2)]),
    ("number", ["1.5", " 2", ""]),
    ("number", ["TRUE", " false", None]),
    ("number", pd.to_timedelta([1, None, 3], unit="h")),
    ("number", [datetime.time(9), datetime.time(17, 30), None]),
    ("number", [None, None, None]),
    ("category", ["a", None, "a"]),
    ("category", ["01234", "98765", "01234"]),
    ("category", pd.Categorical([1, 2, 1])),
    ("date", [*DAYS[:2], pd.NaT]),
    ("date", DAYS.tz_localize("Europe/Oslo")),
    ("date", DAYS.tz_localize("UTC").tz_convert("+05:30")),
    ("date", DAYS.tz_localize("dateutil/Europe/Oslo")),
    ("date", DAYS.to_period("D")),
    ("date", [*DAYS.date[:2], None]),
    ("date", ["2024-01-31", "2024-02-01 10:00", None]),
]


@pytest.mark.parametrize(("kind", "values"), COLUMNS)
def test_every_kind_of_column_is_encoded_and_survives_json(kind, values):
    table = pd.DataFrame({"c": values})
    assert kind_of(table.c) == kind
    encoder = TableEncoder.fit(table)
    restored = TableEncoder.from_config(json.loads(json.dumps(encoder.config(), allow_nan=False)))
    assert np.isfinite(encoder(table)).all()
    np.testing.assert_array_equal(restored(table), encoder(table))
    assert np.isfinite(encoder(pd.DataFrame({"c": [np.nan]}))).all()


def test_units_and_offsets_do_not_matter():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["a", "b"])
    moved = table * [1e-12, 1] + [0, 1e10]
    np.testing.assert_allclose(
        TableEncoder.fit(moved)(moved), TableEncoder.fit(table)(table), atol=1e-4
    )


def test_a_category_is_the_same_as_integer_float_or_text():
    encoder = TableEncoder.fit(pd.DataFrame({"c": pd.Categorical([1, 2, 1, 2])}))
    for values in ([2, 7], [2.0, np.nan], ["2 ", "new"]):
        assert encoder(pd.DataFrame({"c": values})).tolist() == [[0, 1], [0, 0]]


def test_an_instant_is_the_same_in_any_zone():
    table = pd.DataFrame({"t": DAYS.tz_localize("Europe/Oslo")})
    encoder = TableEncoder.fit(table)
    elsewhere = table.assign(t=table.t.dt.tz_convert("Asia/Tokyo"))
    np.testing.assert_array_equal(encoder(elsewhere), encoder(table))
    np.testing.assert_array_equal(encoder(elsewhere.astype(str)), encoder(table))
    np.testing.assert_array_equal(encoder(table.assign(t=DAYS.astype(str))), encoder(table))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1.5", "2.5", "?"], r"'\?', which is not a number"),
        (["1,5", "2,5", "3"], "'1,5', which is not a number"),
        (["$5", "$7", "$9"], "not a number"),
        (["01/02/2024", "03/04/2024"], "not a date"),
        ([1, np.inf], "'inf', which is not finite"),
    ],
)
def test_numbers_and_dates_never_turn_into_categories(values, cause):
    with pytest.raises(ValueError, match=f"column 'c' holds .*{cause}"):
        TableEncoder.fit(pd.DataFrame({"c": values}))


def test_a_positive_column_of_wide_range_also_gives_its_log():
    table = pd.DataFrame({"wide": np.logspace(0, 2, 101), "narrow": np.linspace(10, 12, 101)})
    encoder = TableEncoder.fit(table)
    _, log, _ = encoder(table).T
    np.testing.assert_allclose(3 * np.sinh(log / 3), np.linspace(-1.6, 1.6, 101), atol=1e-5)
    assert np.isfinite(encoder(table - 5)).all()
