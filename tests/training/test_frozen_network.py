"""A head on a frozen network's many large features, with default settings."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from support import QUICK, line, new_trainer
from torch import nn, tensor

import gmbtorch as gmb


class Head(nn.Sequential):
    def __init__(self, in_features, out_features):
        body = nn.Sequential(nn.Linear(in_features, 600), nn.ReLU()).requires_grad_(False)
        body[0].weight *= 30
        body[0].bias += 15
        super().__init__(body, nn.Linear(600, out_features))


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.012}], ids=["default", "too high"])
def test_digits_are_classified_as_well_as_by_logistic_regression(options):
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = tensor(X[order] / 16).float(), y[order]
    module = gmb.BoostingModule(Head, target=gmb.targets.Labels(10), **options)
    booster = gmb.GeoMedBoost(n_rounds=1, random_state=0)
    data = gmb.BoostingData(list(zip(x[:1200], y[:1200], strict=True)))
    new_trainer(booster).fit(module, datamodule=data)
    accuracy = (booster.ensemble(x[1200:]).argmax(1).numpy() == y[1200:]).mean()
    assert accuracy > LogisticRegression().fit(x[:1200], y[:1200]).score(x[1200:], y[1200:]) - 0.02


def test_an_estimator_lowers_only_a_rate_that_the_user_left_to_it():
    X, y = line(600)
    options = QUICK | {"learner": Head, "n_rounds": 1, "steps_per_round": 300}
    model = gmb.GeoMedRegressor(**options).fit(X[:400], y[:400])
    usual = gmb.GeoMedRegressor(**options, learning_rate=0.012).fit(X[:400], y[:400])
    assert model.tuned_params_["learning_rate"] < 0.002
    assert usual.config_.learning_rate == 0.012
    lowered_error, usual_error = (1 - one.score(X[400:], y[400:]) for one in (model, usual))
    assert lowered_error < usual_error / 2
