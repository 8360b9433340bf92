from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import pytz
from support import QUICK, forecaster, line, waves

import gmbtorch as gmb
from gmbtorch.data.table.features import CategoryEncoder, TableEncoder

X, Y = line()
SPELLINGS = [
    [3, 3.0, "3", " 3.0", "003", Decimal("3.00"), np.float32(3)],
    ["São Paulo", "SÃO  PAULO ", "sa\u0303o\u00a0paulo", "São Paulo".encode()],
    [True, "TRUE", "true", 1],
    [0.1, "0.10", np.float32(0.1)],
    [pd.Timestamp("2024-01-31"), "2024-01-31", pd.Timestamp("2024-01-31").date()],
]


def features(encoder, values):
    return encoder(encoder.locate(pd.Series(values)))


@pytest.mark.parametrize("spellings", SPELLINGS, ids=lambda values: str(values[0]))
def test_a_level_matches_in_every_spelling(spellings):
    for trained in spellings:
        encoder = CategoryEncoder.fit(pd.Series([trained] * 2))
        assert [features(encoder, [given]).item() for given in spellings] == [1] * len(spellings)
        assert features(encoder, ["30", 0, "Paulo", None]).sum() == 0


def test_spellings_in_training_are_one_level_but_codes_keep_their_zeros():
    encoder = CategoryEncoder.fit(
        pd.Series(["Oslo", "OSLO", "Oslo ", "3", "3.0", *["07", "7"] * 2])
    )
    assert encoder.levels == ["07", "3", "7", "Oslo"]
    assert features(encoder, ["07", 7, "007"]).tolist() == [[1, 0, 0, 0], [0, 0, 1, 0], [0] * 4]


def test_a_saved_model_whose_levels_differ_in_case_keeps_them_apart():
    assert features(CategoryEncoder(["A", "a"]), ["a", "A"]).tolist() == [[0, 1], [1, 0]]


def test_renamed_levels_are_refused_and_new_ones_are_forecast_with_a_warning(regressor, shop):
    rows = shop[0]
    for cities in (rows.city.str[:2], pd.factorize(rows.city)[0] % 2):
        with pytest.raises(ValueError, match=r"column 'city' .* only 0 of 600 rows match"):
            regressor.predict(rows.assign(city=cities))
    with pytest.warns(UserWarning, match="'Rome'"):
        assert np.isfinite(regressor.predict(rows.assign(city="Rome"))).all()


def test_labels_keep_their_spaces_and_are_scored_in_any_spelling():
    labels = np.where(Y > 0, " >50K", " <=50K")
    model = gmb.GeoMedClassifier(**QUICK).fit(X, labels)
    accuracy = np.mean(model.predict(X) == labels)
    assert accuracy > 0.85
    assert (
        model.score(X, labels) == model.score(X, np.char.lower(np.char.strip(labels))) == accuracy
    )


def test_labels_in_two_cases_are_one_class_under_its_commoner_spelling():
    labels = np.where(Y > 0, "Yes", "No")
    with pytest.warns(UserWarning, match="label 'YES' is one class"):
        model = gmb.GeoMedClassifier(**QUICK).fit(X, ["YES", *labels[1:]])
    assert model.classes_.tolist() == ["No", "Yes"]


@pytest.mark.parametrize("respell", [lambda ids: ids.str.upper(), lambda ids: ids + " "])
def test_a_series_is_known_by_its_id_in_any_spelling(sales, respell):
    frame, model = sales
    history, other = (
        frame.groupby("unique_id").head(243),
        frame.assign(unique_id=respell(frame.unique_id)),
    )
    pd.testing.assert_frame_equal(
        model.predict(history, future=other), model.predict(history, future=frame)
    )
    assert model.backtest(other, 8, refit=False).n_values == 8 * 28


def test_a_backtest_skips_the_training_windows_of_ids_that_became_numbers():
    frame = waves(2, 60).assign(unique_id=lambda t: t.unique_id.str.replace("s", "00"))
    model = forecaster(n_rounds=1).fit(frame)
    with pytest.raises(ValueError, match="trained on all these windows"):
        model.backtest(frame.astype({"unique_id": float}), refit=False)


@pytest.mark.parametrize("pattern", ["{:.1f} kg", "{:.0f}m2", "EUR {:.2f}"])
def test_numbers_with_a_unit_are_refused_but_names_and_a_few_sizes_are_categories(pattern):
    values = pd.Series(np.linspace(1, 900, 100))
    with pytest.raises(ValueError, match="not a number"):
        TableEncoder.fit(pd.DataFrame({"c": values.map(pattern.format), "x": 1}))
    table = pd.DataFrame(
        {"term": ["36 months", "60 months"] * 50, "shop": values.map("Store {:.0f}".format)}
    )
    assert {column.kind for column in TableEncoder.fit(table).columns.values()} == {"category"}


@pytest.mark.parametrize("zone", [pytz.timezone("Europe/Oslo"), "dateutil/Europe/Oslo"], ids=str)
def test_a_named_zone_is_saved_by_its_name(zone):
    times = pd.date_range("2024-01-01", periods=9, freq="30D", tz=zone)
    assert TableEncoder.fit(pd.DataFrame({"t": times})).columns["t"].zone == "Europe/Oslo"
