"""Frames, targets and options in the forms that users have them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import QUICK, NoTraining, forecaster, line, waves
from torch import nn

import gmbtorch as gmb

X, Y = line()
SMALL = QUICK | {"n_rounds": 1, "steps_per_round": 20}
ARROW_FORMS = {
    "table": pa.Table.from_pandas,
    "backed": lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("convert", ARROW_FORMS.values(), ids=ARROW_FORMS)
def test_arrow_frames_give_what_numpy_frames_do(shop, convert):
    rows = shop[0].assign(day=shop[0].day.dt.tz_localize("Asia/Tokyo"), y=shop[1])
    rows["code"] = pd.Categorical(rows.index % 3)
    for kind, name in (gmb.GeoMedRegressor, "y"), (gmb.GeoMedClassifier, "city"):
        features = rows.drop(columns=name)
        found = kind(**SMALL).fit(convert(features), convert(rows)[name]).predict(convert(features))
        np.testing.assert_array_equal(
            found, kind(**SMALL).fit(features, rows[name]).predict(features)
        )

    series = waves(2, 60, tz="Asia/Tokyo")
    model = forecaster(n_rounds=1).fit(convert(series))
    pd.testing.assert_frame_equal(model.predict(convert(series)), model.predict(series))


def test_columns_match_in_another_case(regressor, shop, daily):
    shouted = shop[0].rename(columns=str.upper)
    np.testing.assert_array_equal(regressor.predict(shouted), regressor.predict(shop[0]))
    shouted = waves().rename(columns=str.upper)
    pd.testing.assert_frame_equal(daily.predict(shouted), daily.predict(waves()))


@pytest.mark.parametrize(("marker", "rest"), [(-200, 20 + Y), (9999, Y), (-1, np.exp(Y))])
def test_a_target_with_a_marker_is_refused_until_the_user_says_what_it_is(marker, rest):
    y = np.where(np.arange(200) % 10, rest, marker)
    fits = [
        lambda: gmb.GeoMedRegressor(**SMALL).fit(X, y),
        lambda: gmb.GeoMedVectorRegressor(**SMALL).fit(X, np.column_stack([Y, y])),
        lambda: forecaster().fit(waves(1).assign(y=y)),
    ]
    for fit in fits:
        with pytest.raises(ValueError, match=rf"is {marker} in 20 of 200 .*=\[{marker}\]"):
            fit()
    real = gmb.GeoMedRegressor(missing_values=[], calibrate=False, holdout=0, **SMALL).fit(X, y)
    assert real.predict_dist(X).point_mass(marker).mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.filterwarnings("ignore:left out")
def test_missing_values_are_as_if_they_were_nan(tmp_path):
    gappy_X, gappy_y = np.where(X > 1, np.nan, X), np.where(Y > 2, np.nan, Y)
    marked_X, marked_y = (np.nan_to_num(values, nan=-200) for values in (gappy_X, gappy_y))
    gmb.GeoMedRegressor(missing_values=[-200], **SMALL).fit(marked_X, marked_y).save(tmp_path)
    expected = gmb.GeoMedRegressor(**SMALL).fit(gappy_X, gappy_y).predict(gappy_X)
    np.testing.assert_array_equal(gmb.load(tmp_path).predict(marked_X), expected)


@pytest.mark.parametrize(
    "y",
    [np.where(Y > 0, 100 + Y, 0), Y.clip(-2, 2), Y.round().clip(-1), np.exp(Y).round().clip(0, 50)],
    ids=["zeros", "caps", "scale from -1", "capped counts"],
)
def test_real_floors_and_caps_are_no_markers(y):
    assert gmb.GeoMedRegressor(**SMALL).fit(X, y).predict_dist(X).point_mass(y.min()).mean() > 0.02


class Layers(nn.Sequential):
    def __init__(self, in_features, out_features, sizes):
        assert isinstance(sizes, tuple)
        super().__init__(nn.Linear(in_features, sizes[0]), nn.Linear(sizes[0], out_features))


@pytest.mark.parametrize(
    "options",
    [
        {"learner_args": {"used": (0, 1)}},
        {"learner_args": {"used": range(2), "embedded": np.array([1]), "width": np.int64(8)}},
        {"learner": Layers, "learner_args": {"sizes": (8,)}},
        {"random_state": np.random.RandomState(0)},
        {"random_state": np.random.default_rng(0)},
    ],
    ids=["tuple", "arrays", "custom tuple", "RandomState", "Generator"],
)
def test_whatever_fits_also_saves_and_loads(options, tmp_path):
    model = gmb.GeoMedRegressor(**SMALL | options).fit(X, Y)
    model.save(tmp_path)
    loaded = gmb.load(tmp_path, learner=options.get("learner"))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    again = loaded.set_params(**loaded.tuned_params_).fit(X, Y)
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.parametrize(
    "options", [{"nonsense": 1}, {"refit": False, "callbacks": [NoTraining()]}]
)
def test_a_backtest_refuses_options_that_it_would_ignore(daily, options):
    with pytest.raises(TypeError, match=list(options)[-1]):
        daily.backtest(waves(length=207), **options)


@pytest.mark.parametrize("method", ["predict", "sample_paths"])
def test_plans_in_the_place_of_another_argument_are_named(sales, method):
    frame, model = sales
    with pytest.raises(TypeError, match=r"got a frame: .* as future="):
        getattr(model, method)(frame.groupby("unique_id").head(243), frame)
