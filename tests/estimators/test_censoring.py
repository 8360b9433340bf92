"""Censored outcomes in tables, on simulated laws."""

import copy
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import QUICK

import gmbtorch as gmb
from gmbtorch.distributions.censoring import impute


class Durations(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    censored: np.ndarray
    truth: np.ndarray
    median: np.ndarray


def durations(n=4000, seed=0):
    """Log-normal durations. 40% are censored, and more of those that have a high second feature."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, size=(n, 2))
    median = 100 * np.exp(0.6 * X[:, 0])
    truth, ends = median * rng.lognormal(0, 0.5, n), rng.exponential(220 * np.exp(-X[:, 1] / 2))
    return Durations(X, np.minimum(truth, ends), truth >= ends, truth, median)


@pytest.fixture(scope="module")
def model():
    X, y, censored, *_ = durations()
    return gmb.GeoMedRegressor(preset="fast", random_state=0).fit(X, y, censored=censored)


def test_the_median_and_the_intervals_are_those_of_the_true_durations(model):
    new = durations(seed=1)
    assert new.censored.mean() == pytest.approx(0.4, abs=0.02)
    lower, median, upper = model.predict_quantiles(new.X, [0.05, 0.5, 0.95]).T
    assert np.abs(median / new.median - 1).mean() < 0.05
    assert np.mean(new.truth < lower) == pytest.approx(0.05, abs=0.02)
    assert np.mean(new.truth > upper) == pytest.approx(0.05, abs=0.02)
    assert model.predict(new.X).mean() == pytest.approx(new.truth.mean(), rel=0.04)


def test_the_certificate_covers_only_the_known_outcomes(model):
    certificate = model.certificate_
    assert certificate.rows == (~durations().censored).sum()
    assert certificate.exceedance <= certificate.margin_bound <= certificate.product_bound


def test_the_score_is_the_censored_log_likelihood(model, tmp_path):
    X, y, censored, truth, median = durations(seed=1)
    law = stats.lognorm(0.5, scale=median)
    best = np.where(censored, law.logsf(y), law.logpdf(y)).mean()
    model.save(tmp_path)
    loaded = gmb.load(tmp_path)
    assert best - 0.03 < loaded.score(X, y, censored=censored) < best + 0.005
    assert loaded.score(X, truth, censored=False) > 0.2
    for forgetful in (loaded.score, loaded.conformalize):
        with pytest.raises(ValueError, match="pass censored="):
            forgetful(X, y)


@pytest.mark.parametrize("sharpness", [0.5, 1.7])
def test_conformal_intervals_cover_the_true_durations(model, sharpness):
    model, held_out, new = copy.deepcopy(model), durations(seed=2), durations(seed=3)
    model.ensemble_.sharpness = sharpness
    model.conformalize(held_out.X, held_out.y, censored=held_out.censored)
    lower, upper = model.predict_interval(new.X, 0.8).T
    assert np.mean((lower <= new.truth) & (new.truth <= upper)) == pytest.approx(0.8, abs=0.025)


def test_the_report_shows_only_scores_that_allow_for_censoring(model):
    X, y, censored, *_ = durations(2000, seed=1)
    assessment = gmb.assess_table(model, X, y, censored=censored)
    scores = assessment.scores
    assert list(scores.index) == ["log score", "90% coverage", "90% width", "calibration error"]
    np.testing.assert_allclose(scores.loc["90% coverage"], 0.9, atol=0.03)
    assert assessment.verdict.is_good
    sections = {section.heading: section.content for section in assessment.sections()}
    assert "censored" in sections["Hardest rows"]


def test_a_cap_is_no_point_mass_and_no_marker():
    X, _, _, truth, median = durations()
    model = gmb.GeoMedRegressor(preset="fast", random_state=0)
    model.fit(X, np.minimum(truth, 130), censored=truth >= 130)
    forecast = model.predict_dist(X)
    assert not forecast.point_mass(130).any()
    assert np.abs(forecast.cdf(130).numpy() - stats.lognorm(0.5, 0, median).cdf(130)).mean() < 0.025


def test_stand_ins_follow_the_law_that_was_censored():
    rng = np.random.default_rng(0)
    truth, ends = rng.exponential(1, 20_000), rng.uniform(0, 2, 20_000)
    imputed = impute(np.minimum(truth, ends), truth >= ends)
    assert (imputed >= np.minimum(truth, ends)).all()
    assert stats.kstest(imputed, "expon").statistic < 0.02
    assert impute(np.minimum(truth, ends), truth >= ends, upper=3).max() <= 3
    whole = impute(np.minimum(truth, ends).round(), truth >= ends)
    np.testing.assert_array_equal(whole, whole.round())


def test_a_feature_that_tells_the_censored_rows_is_refused():
    X, y, censored, *_ = durations(200)
    frame = pd.DataFrame(X).assign(status=np.where(censored, "running", "ended"))
    with pytest.raises(ValueError, match="X still has 'status'"):
        gmb.GeoMedRegressor(**QUICK).fit(frame, y, censored=censored)


def test_flags_that_are_all_false_change_nothing():
    X, y, *_ = durations(200)
    plain = gmb.GeoMedRegressor(**QUICK).fit(X, y)
    flagged = gmb.GeoMedRegressor(**QUICK).fit(X, y, censored=np.zeros(200, bool))
    np.testing.assert_array_equal(flagged.predict(X), plain.predict(X))


def test_it_works_with_weights_groups_validation_and_more_rounds():
    (X, y, censored, *_), val = durations(300), durations(100, seed=1)
    y[0], flags = np.nan, np.where(np.arange(300), censored, np.nan)
    given = {"sample_weight": np.arange(300) % 3, "censored": flags, "groups": np.arange(300) // 2}
    given |= {"eval_set": (val.X, val.y), "eval_censored": val.censored}
    model = gmb.GeoMedRegressor(**QUICK)
    with pytest.warns(UserWarning, match="y is missing"):
        model.fit(X, y, **given).fit(X, y, **given, more_rounds=1)
    assert len(model.history_) == 4
    assert model.certificate_.rows == (~censored & (given["sample_weight"] > 0)).sum()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"censored": np.full(200, 2)}, {}, "True or False, but row 0 is 2"),
        ({"censored": [True, None] * 100}, {}, "True or False, but row 1 is nan"),
        ({"censored": [True]}, {}, "each of the 200 rows"),
        ({"censored": True}, {}, "every row is censored"),
        ({"eval_set": durations(50)[:2]}, {}, "eval_censored"),
        ({}, {"surrogate": "hinge"}, 'surrogate="log"'),
    ],
)
def test_bad_input_names_its_cause(change, options, message):
    X, y, censored, *_ = durations(200)
    with pytest.raises(ValueError, match=message):
        gmb.GeoMedRegressor(**QUICK | options).fit(X, y, **{"censored": censored} | change)
