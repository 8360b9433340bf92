"""Counts and amounts over an exposure, on simulated laws."""

import copy
from typing import NamedTuple

import numpy as np
import pytest
import sklearn
import torch
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from support import QUICK, Gaussian

import gmbtorch as gmb
from gmbtorch.targets.counts import are_counts


class Policies(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    years: np.ndarray
    frequency: np.ndarray  # The true mean number of claims.
    mean: np.ndarray


def policies(kind, n=4000, seed=0):
    rng = np.random.default_rng(seed)
    X, years = rng.normal(size=(n, 2)), rng.uniform(0.05, 3, n)
    claims = rng.poisson(frequency := 0.4 * np.exp(0.5 * X[:, 0]) * years)
    if kind == "counts":
        return Policies(X, claims, years, frequency, frequency)
    return Policies(X, rng.gamma(2 * claims, 500), years, frequency, 1000 * frequency)


@pytest.fixture(scope="module", params=["counts", "amounts"])
def fitted(request):
    train, new = policies(request.param), policies(request.param, seed=1)
    model = gmb.GeoMedRegressor(preset="fast", random_state=0)
    return model.fit(train.X, train.y, exposure=train.years), train, new


def test_the_mean_is_in_proportion_and_zero_gets_rarer(fitted):
    model, _, new = fitted
    X, years = np.vstack([new.X[:50], [[9, 0], [np.nan, 0]]]), [0, 0.001, 0.5, 1, 2, 20]
    forecasts = [model.predict_dist(X, exposure=one) for one in years]
    for one, forecast in zip(years, forecasts, strict=True):
        np.testing.assert_allclose(forecast.mean, one * model.predict(X, exposure=1))
    assert (np.diff([forecast.point_mass(0) for forecast in forecasts], axis=0) < 0).all()


def test_the_forecasts_follow_the_law(fitted):
    model, train, new = fitted
    assert model.predict(train.X, train.years).sum() == pytest.approx(train.y.sum(), rel=0.005)
    forecast = model.predict_dist(new.X, new.years)
    assert np.abs(forecast.mean.numpy() / new.mean - 1).mean() < 0.15
    assert np.abs(forecast.point_mass(0).numpy() - np.exp(-new.frequency)).mean() < 0.03
    draws = np.random.default_rng(0).random(len(new.y))
    pit = forecast.cdf(new.y).numpy() - draws * forecast.point_mass(new.y).numpy()
    for rows in np.array_split(new.years.argsort(), 3):
        assert np.mean(pit[rows] > 0.95) == pytest.approx(0.05, abs=0.02)


def test_forgetting_the_exposure_is_an_error(fitted):
    model, _, (X, y, *_) = fitted
    calls = [
        lambda: model.predict(X),
        lambda: model.predict_quantiles(X, [0.5]),
        lambda: model.predict_interval(X),
        lambda: model.predict_dist(X),
        lambda: next(model.staged_predict(X)),
        lambda: model.score(X, y),
        lambda: model.conformalize(X, y),
        lambda: gmb.assess_table(model, X, y),
        lambda: gmb.inspection.permutation_importance(model, X, y),
        lambda: gmb.inspection.explain(model, X[:1]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="exposure"):
            call()


def test_no_rows_and_one_row(fitted):
    model, _, new = fitted
    assert model.predict_interval(new.X[:0], exposure=[]).shape == (0, 2)
    forecasts = model.predict_dist(new.X[:3], exposure=200)
    np.testing.assert_allclose(forecasts[1].interval(0.9), forecasts.interval(0.9)[1])


def test_saving_scoring_and_conformal_intervals(fitted, tmp_path):
    model, _, (X, y, years, *_) = fitted
    model = copy.copy(model).conformalize(X[:2000], y[:2000], exposure=years[:2000])
    model.save(tmp_path)
    lower, upper = interval = gmb.load(tmp_path).predict_interval(X, 0.9, years).T
    np.testing.assert_array_equal(interval.T, model.predict_interval(X, 0.9, years))
    assert 0.88 < ((lower <= y) & (y <= upper))[2000:].mean() < 0.96
    assert model.score(X, y, exposure=years) == r2_score(y, model.predict(X, years))
    assert model.certificate_ is None


def test_the_report_beats_a_baseline_that_knows_the_exposure(fitted):
    model, _, (X, y, years, *_) = fitted
    assessment = gmb.assess_table(model, X[:2000], y[:2000], exposure=years[:2000])
    assert assessment.verdict.is_good
    assert abs(assessment.scores.loc["bias", "unconditional"]) < 0.1 * y.mean()
    sections = {section.heading: section.content for section in assessment.sections()}
    assert sections["Hardest rows"]["forecast"].notna().all()


def test_the_noise_of_a_sum_falls_with_its_exposure_but_not_that_of_a_multiple():
    rng = np.random.default_rng(0)
    X, size = rng.normal(size=(1500, 1)), np.exp(rng.uniform(0, 4, 1500))
    for y, pooling in ((rng.gamma(5 * size), 0.5), (size * rng.gamma(5, size=1500), 0)):
        model = gmb.GeoMedRegressor(**QUICK).fit(X, y * np.exp(X[:, 0] ** 2 / 4), exposure=size)
        assert model.ensemble_.target.pooling == pytest.approx(pooling, abs=0.08)


@pytest.mark.parametrize("kind", ["counts", "amounts"])
def test_a_limit_on_the_outcome_does_not_lower_the_mean(kind):
    X, y, years, _, mean = policies(kind)
    limit = np.where(np.arange(len(y)) % 4, 1, 9) * (1 if kind == "counts" else 800)
    model = gmb.GeoMedRegressor(preset="fast", random_state=0)
    model.fit(X, np.minimum(y, limit), exposure=years, censored=y >= limit)
    assert np.minimum(y, limit).sum() < 0.75 * mean.sum()
    assert model.predict(X, years).sum() == pytest.approx(mean.sum(), rel=0.08)


@pytest.mark.parametrize("kind", ["counts", "amounts"])
def test_it_works_with_weights_groups_validation_and_more_rounds(kind):
    (X, y, years, *_), val = policies(kind, 600), policies(kind, 200, seed=1)
    weights = np.where(y > 0, 2.0, 1.0)
    years[0] = y[0] = 0
    given = {"exposure": years, "groups": np.arange(600) // 3}
    given |= {"eval_set": (val.X, val.y), "eval_exposure": val.years}
    model = gmb.GeoMedRegressor(**QUICK).fit(X, y, weights, **given)
    model.fit(X, y, weights, **given, more_rounds=1)
    assert len(model.history_) == 4
    assert weights @ model.predict(X, years) == pytest.approx(weights @ y, rel=0.005)
    with pytest.raises(ValueError, match="very rows"):
        model.fit(X, y, weights, **given | {"exposure": 2 * years}, more_rounds=1)


def test_scikit_learn_routes_the_exposure():
    X, y, years, *_ = policies("counts", 1000)
    with sklearn.config_context(enable_metadata_routing=True):
        model = gmb.GeoMedRegressor(**QUICK)
        model.set_fit_request(exposure=True).set_score_request(exposure=True)
        assert cross_val_score(model, X, y, cv=2, params={"exposure": years}).min() > 0.15


def test_whole_amounts_are_not_taken_for_counts():
    rng = np.random.default_rng(0)
    has_claim = rng.random(2000) < 0.1
    assert are_counts(rng.poisson(0.1, 2000))
    assert are_counts(rng.poisson(rng.lognormal(3, 2, 2000)))
    assert not are_counts(has_claim * rng.lognormal(6, 1.5, 2000).round())
    assert not are_counts(has_claim * rng.lognormal(3, 1, 2000).round())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"exposure": [1, 2]}, {}, "each of the 200 rows"),
        ({"exposure": -1}, {}, "not negative, but row 0 is -1"),
        ({"exposure": np.nan}, {}, "must be finite"),
        ({"exposure": "years"}, {}, "not text"),
        ({"exposure": np.ones(200, "timedelta64[D]")}, {}, "not times"),
        ({"exposure": 0}, {}, "positive where y is not zero"),
        ({"y": np.linspace(-1, 1, 200)}, {}, "y must be finite and not negative"),
        ({"y": np.zeros(200)}, {}, "zero in every row"),
        ({"eval_set": policies("counts", 50)[:2]}, {}, "eval_exposure"),
        ({}, {"bounds": (0, 99)}, "cannot have the bounds"),
        ({}, {"shrinkage": 0.5}, "shrinkage=0"),
        ({}, {"learner": ["mlp", Gaussian]}, "predict_cdf"),
    ],
)
def test_bad_input_names_its_cause(change, options, message):
    X, y, years, *_ = policies("counts", 200)
    with pytest.raises(ValueError, match=message):
        gmb.GeoMedRegressor(**QUICK | options).fit(X, **{"y": y, "exposure": years} | change)


def test_only_a_regressor_that_was_fitted_with_an_exposure_takes_one():
    X, y, years, *_ = policies("counts", 200)
    with pytest.raises(ValueError, match="only for GeoMedRegressor"):
        gmb.GeoMedClassifier(**QUICK).fit(X, y, exposure=years)
    with pytest.raises(ValueError, match="fitted without one"):
        gmb.GeoMedRegressor(**QUICK).fit(X, y).predict(X, exposure=years)


@pytest.mark.parametrize("y", [[0] * 29 + [1], [0] * 29 + [250.5], [7.5] * 30, [3] * 30])
def test_a_tiny_table_still_adds_up(y):
    X = np.random.default_rng(0).normal(size=(30, 2))
    forecast = gmb.GeoMedRegressor(**QUICK).fit(X, y, exposure=2).predict_dist(X, 2)
    assert float(forecast.mean.sum()) == pytest.approx(sum(y), rel=0.02)
    assert torch.isfinite(forecast.log_prob(y)).all()
