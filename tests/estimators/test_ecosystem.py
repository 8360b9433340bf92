import io

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import KINDS, QUICK, NoTraining, Tiny, forecaster, line, waves
from torch import nn

import gmbtorch as gmb

X, Y = line()
SMALL = QUICK | {"n_rounds": 1, "steps_per_round": 30, "learner_args": {"width": 32}}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Batches are random, so repeats differ.",
    "check_supervised_y_2d": "A frame with one column is an ordinary y, and earns no warning.",
    "check_complex_data": "Complex numbers are refused, in other words than the check expects.",
}


@parametrize_with_checks(
    [gmb.GeoMedRegressor(**SMALL), gmb.GeoMedClassifier(**SMALL)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("kind", "y"), KINDS.values(), ids=KINDS)
def test_a_pipeline_survives_clone_and_joblib(kind, y, tmp_path):
    pipeline = make_pipeline(StandardScaler(), kind(**SMALL)).fit(X, y)
    joblib.dump(pipeline, tmp_path / "pipeline")
    for other in (joblib.load(tmp_path / "pipeline"), clone(pipeline).fit(X, y)):
        np.testing.assert_array_equal(other.predict(X), pipeline.predict(X))


def to_polars(frame):
    columns = {name: c.astype(object).where(c.notna(), None).tolist() for name, c in frame.items()}
    return pl.DataFrame(columns)


def test_polars_frames_give_what_pandas_frames_do(shop):
    X, y = shop
    X = X.assign(day=X.day.dt.tz_localize("Asia/Tokyo"), code=(X.index % 3).astype(str))
    frame = to_polars(X).cast({"code": pl.Categorical})
    X = X.astype({"code": "category"})
    found = gmb.GeoMedRegressor(**SMALL).fit(frame, pl.Series(y.to_numpy())).predict(frame)
    np.testing.assert_array_equal(found, gmb.GeoMedRegressor(**SMALL).fit(X, y).predict(X))

    series = waves(2, 60, tz="Asia/Tokyo")
    model = forecaster(n_rounds=1).fit(to_polars(series))
    pd.testing.assert_frame_equal(model.predict(to_polars(series)), model.predict(series))


def test_stages_are_the_medians_of_the_first_members():
    labels = KINDS["labels"][1]
    model = gmb.GeoMedClassifier(**QUICK | {"n_rounds": 4, "calibrate": False}).fit(X, labels)
    members, votes = torch.from_numpy(model.predict_members(X)), model.ensemble_.votes
    stages = list(model.staged_predict_proba(X))
    assert len(stages) == 4
    for count, stage in enumerate(stages, start=1):
        expected = gmb.geometric_median(members[:, :count], votes[:count])
        np.testing.assert_allclose(stage, expected, atol=1e-5)
    np.testing.assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))


@pytest.mark.parametrize("options", [{}, {"start": "warm", "monitor": None}, {"learner": Tiny}])
def test_more_rounds_on_a_saved_model_give_the_longer_run(options, tmp_path):
    gmb.GeoMedRegressor(**QUICK | options).fit(X, Y).save(tmp_path)
    model = gmb.load(tmp_path, learner=options.get("learner"))
    with pytest.raises(ValueError, match="the very rows"):
        model.fit(X, -Y, more_rounds=2, callbacks=[NoTraining()])
    model.fit(X, Y, more_rounds=2)
    longer = gmb.GeoMedRegressor(**QUICK | options | {"n_rounds": 5}).fit(X, Y)
    assert model.history_.train_steps[:3].tolist() == [0, 0, 0]
    assert model.certificate_ == longer.certificate_
    np.testing.assert_array_equal(model.predict(X), longer.predict(X))


def test_more_rounds_on_a_forecaster_give_the_longer_run():
    frame = waves(3, 80)
    model = forecaster(n_rounds=2).fit(frame).fit(frame, more_rounds=1)
    expected = forecaster(n_rounds=3).fit(frame).predict(frame)
    pd.testing.assert_frame_equal(model.predict(frame), expected, check_exact=True)


def test_an_ensemble_is_an_ordinary_module(regressor, shop, tmp_path):
    regressor.save(tmp_path)
    x = torch.from_numpy(regressor.encoder_(shop[0]))
    expected, parent = regressor.ensemble_(x), nn.Sequential(gmb.load(tmp_path).ensemble_)
    torch.save(parent.state_dict(), file := io.BytesIO())
    parent[0].sharpness = 3.0
    for tensor in (*parent.parameters(), parent[0].votes):
        tensor.fill_(1)
    parent.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    with torch.inference_mode():
        assert parent(x).equal(expected)
    torch.testing.assert_close(
        parent.to(torch.float64)(x.double()).float(), expected, atol=1e-4, rtol=0
    )


def test_lightnings_loggers_and_callbacks_can_be_added(tmp_path):
    callbacks = [LearningRateMonitor("step"), ModelCheckpoint(tmp_path / "own")]
    logger = CSVLogger(tmp_path)
    model = gmb.GeoMedRegressor(**QUICK).fit(X, Y, callbacks=callbacks, logger=logger)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert logged["boost/epsilon"].dropna().tolist() == pytest.approx(model.history_.epsilon)
    assert logged.filter(like="lr-").count().sum() > 0
    assert len(list((tmp_path / "own").iterdir())) == 1


def test_importance_and_the_hardest_rows_follow_the_data():
    table = pd.DataFrame(X, columns=["signal", "b", "c"]).set_axis(range(100, 300))
    model = gmb.GeoMedRegressor(**QUICK).fit(table, Y)
    rises = gmb.inspection.permutation_importance(model, table, Y)
    assert rises["signal"] > 10 * rises[["b", "c"]].abs().max()
    scores = gmb.inspection.row_scores(model, table, Y + 20 * (np.arange(200) == 7))
    assert scores.idxmax() == 107
    np.testing.assert_allclose(scores[8:], model.predict_dist(table).crps(Y)[8:])


def test_a_promotion_matters_more_than_the_shops_format(sales):
    frame, model = sales
    rises = gmb.inspection.covariate_importance(model, frame, n_windows=4)
    assert rises["promotion"] > max(0.02, rises["format"])
