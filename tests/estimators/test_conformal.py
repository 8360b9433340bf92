import numpy as np
import pytest
import torch
from support import QUICK, line, shares

import gmbtorch as gmb


def drawn_labels(n, seed):
    X, P = shares(n, seed)
    return X, (P.cumsum(1) < np.random.default_rng(seed + 9).random((n, 1))).sum(1)


def vectors(n, seed):
    X, P = shares(n, seed)
    return X, np.log(P)


def counts(n, seed):
    X, y = line(n, seed)
    return X, (3 * y).clip(0, 9).round()


def in_interval(model, X, y):
    lower, upper = model.predict_interval(X, 0.8).T
    return (lower <= y) & (y <= upper)


def in_set(model, X, y):
    return model.predict_set(X, 0.8)[np.arange(len(y)), y]


def in_radius(model, X, y):
    truth = model.ensemble_.target.encode(torch.from_numpy(y))
    errors = model.ensemble_.geometry.divergence(truth, model.predict_points(X))
    return errors.numpy() <= model.predict_radius(0.8)


@pytest.mark.parametrize(
    ("kind", "draw", "covered"),
    [
        (gmb.GeoMedRegressor, line, in_interval),
        (gmb.GeoMedClassifier, drawn_labels, in_set),
        (gmb.GeoMedSimplexRegressor, shares, in_radius),
        (gmb.GeoMedVectorRegressor, vectors, in_radius),
    ],
)
def test_coverage_is_nominal_over_200_resamples(kind, draw, covered):
    model = kind(**QUICK | {"steps_per_round": 10}).fit(*draw(200, 0))  # Poorly trained.
    coverages = []
    for seed in range(1, 201):
        X, y = draw(149, seed)
        coverages.append(covered(model.conformalize(X[:49], y[:49]), X[49:], y[49:]).mean())
    assert np.mean(coverages) == pytest.approx(0.8, abs=3 * np.std(coverages) / 200**0.5)


def test_point_masses_can_only_raise_the_coverage():
    model = gmb.GeoMedRegressor(**QUICK).fit(*counts(200, 0))
    model.ensemble_.sharpness = 4.0  # So sure of itself that it needs the conformal rows.
    assert in_interval(model, *counts(5000, 0)).mean() < 0.78
    coverages = [
        in_interval(model.conformalize(*counts(99, seed)), *counts(200, 100 + seed)).mean()
        for seed in range(1, 51)
    ]
    assert 0.8 - 2 * np.std(coverages) / 50**0.5 < np.mean(coverages) < 0.9


def test_the_guarantee_is_saved_needs_enough_rows_and_ends_with_a_new_fit(tmp_path):
    model = gmb.GeoMedSimplexRegressor(**QUICK).fit(*shares())
    with pytest.raises(ValueError, match="at least 19 rows, got 10"):
        model.conformalize(*shares(10, 1))
    model.conformalize(*shares(30, 1)).save(tmp_path)
    assert gmb.load(tmp_path).predict_radius(0.9) == model.predict_radius(0.9)
    assert gmb.load(tmp_path).certificate_ == model.certificate_
    with pytest.raises(ValueError, match="at least 99 conformal rows"):
        model.predict_radius(0.99)
    with pytest.raises(ValueError, match="call conformalize"):
        model.fit(*shares()).predict_radius()
