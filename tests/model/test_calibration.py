import numpy as np
import pytest
import torch
from scipy.stats import logistic

import gmbtorch as gmb
from gmbtorch.model.calibration import fit_sharpness

RNG = np.random.default_rng(0)
Y = torch.from_numpy(logistic.rvs(size=4000, random_state=0))
OUTCOMES = gmb.targets.Outcomes.from_values(Y.numpy())


def logistic_masses(scale):
    return torch.from_numpy(np.diff(logistic.cdf(OUTCOMES.bins.edges, scale=scale)))[None] + 1e-12


@pytest.mark.parametrize("scale", [0.5, 1.6])
def test_a_law_of_the_wrong_width_gets_the_right_one(scale):
    points = logistic_masses(scale)
    torch.testing.assert_close(
        OUTCOMES.sharpen(points, scale), logistic_masses(1), atol=1e-5, rtol=0
    )
    found = fit_sharpness(OUTCOMES, points.expand(len(Y), -1), Y, torch.ones_like(Y))
    assert found == pytest.approx(scale, rel=0.05)


@pytest.mark.parametrize("temperature", [0.6, 2.5])
def test_a_classifiers_temperature_is_found_on_the_rows_that_have_weight(temperature):
    logits = 2 * torch.randn(6000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    labels[4000:] = 0
    weights = (torch.arange(6000) < 4000).double()
    points = (logits / temperature).softmax(1)
    found = fit_sharpness(gmb.targets.Labels(4), points, labels, weights)
    assert found == pytest.approx(min(temperature, 2), rel=0.07)


def test_a_few_right_answers_do_not_make_a_classifier_certain():
    labels = torch.tensor([0, 1] * 3)
    points = torch.eye(2)[labels] * 0.8 + 0.1
    assert fit_sharpness(gmb.targets.Labels(2), points, labels, torch.ones(6).double()) < 1.1


def test_calibration_restores_the_coverage_of_an_overconfident_learner():
    X = RNG.normal(size=(2400, 6))
    y = X[:, 0] + RNG.normal(size=2400)
    options = {"weight_decay": 0, "learner_args": {"dropout": 0}, "n_rounds": 6, "random_state": 0}
    # Without early stopping, it memorises the noise.
    model = gmb.GeoMedRegressor(preset="fast", holdout=0, steps_per_round=30, **options)
    model.fit(X[:400], y[:400], eval_set=(X[400:800], y[400:800]))
    coverage = gmb.metrics.IntervalCoverage(0.9)
    calibrated = coverage(model.predict_dist(X[800:]), y[800:])
    model.ensemble_.sharpness = 1
    assert 0.85 < calibrated < 0.95
    assert coverage(model.predict_dist(X[800:]), y[800:]) < 0.82
