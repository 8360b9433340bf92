import numpy as np
import pandas as pd
import pytest
from support import QUICK, line

import gmbtorch as gmb

X, Y = line()
HIGH = Y > 0


@pytest.mark.parametrize(
    "labels",
    [
        HIGH,
        HIGH * 7 - 2,
        HIGH * 1.0,
        np.where(HIGH, "up", "down"),
        pd.Series(np.where(HIGH, "007", "7"), dtype="category"),
    ],
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    gmb.GeoMedClassifier(**QUICK).fit(X, labels).save(tmp_path)
    model = gmb.load(tmp_path)
    assert model.classes_.tolist() == np.unique(labels).tolist()
    assert model.score(X, labels) > 0.85
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_an_unknown_class_is_named():
    model = gmb.GeoMedClassifier(**QUICK).fit(X, np.where(HIGH, "up", "down"))
    with pytest.raises(ValueError, match=r"not trained on: \['flat'\]"):
        model.conformalize(X, np.where(HIGH, "up", "flat"))


@pytest.mark.parametrize("geometry", ["l2", "l1"])
def test_vectors_of_any_scale_are_learned(geometry):
    y = np.column_stack([1e12 + X[:, 0], 1e-6 * X[:, 1], np.full(200, 0.1)])
    model = gmb.GeoMedVectorRegressor(geometry=geometry, **QUICK | {"steps_per_round": 100})
    errors = abs(model.fit(X, y).predict(X) - y).mean(axis=0)
    assert (errors < [0.2, 2e-7, 1e-7]).all()


def test_members_disagree_more_far_from_the_data():
    model = gmb.GeoMedVectorRegressor(**QUICK | {"n_rounds": 5, "monitor": None}).fit(
        X, X[:, :2] ** 2
    )
    assert np.median(model.predict_disagreement(X + 30)) > 2 * np.median(
        model.predict_disagreement(X)
    )
    assert (model.predict_shift(X) == 0).all()
    assert (model.predict_shift(X, gamma=0.2) <= model.predict_shift(X, gamma=0.6)).all()
