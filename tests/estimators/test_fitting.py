import pickle
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from support import (
    DEVICES,
    KINDS,
    QUICK,
    Interrupt,
    NoTraining,
    Tiny,
    crps_before_balance,
    line,
    shares,
)
from torch import nn

import gmbtorch as gmb

X, Y = line()
P = shares()[1]
every_kind = pytest.mark.parametrize(("kind", "y"), KINDS.values(), ids=KINDS)


def test_shares_are_learned_and_scored_by_name():
    names = list("abcd")
    model = gmb.GeoMedSimplexRegressor(**QUICK | {"steps_per_round": 150})
    model.fit(X, pd.DataFrame(P, columns=names))
    new_X, new_P = shares(seed=1)
    predicted = model.predict(new_X)
    np.testing.assert_allclose(predicted.sum(axis=1), 1)
    kl = entropy(new_P, predicted, axis=1).mean()
    assert kl < entropy(new_P, P.mean(axis=0), axis=1).mean() / 5
    assert model.score(new_X, pd.DataFrame(new_P, columns=names)[names[::-1]]) == pytest.approx(-kl)


@every_kind
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("choice", [0, 1], ids=["iterative median", "exact median"])
def test_a_model_from_any_device_predicts_the_same_on_the_cpu(kind, y, device, choice, tmp_path):
    geometry = kind()._make_target(pd.DataFrame(y)).geometries[choice]
    model = kind(accelerator=device, geometry=geometry, **QUICK).fit(X, y).conformalize(X, y)
    assert model.ensemble_.votes.device.type == device
    model.save(tmp_path)
    loaded = gmb.load(tmp_path)
    np.testing.assert_allclose(loaded.predict_points(X), model.predict_points(X), atol=1e-4)
    np.testing.assert_allclose(loaded.predict_shift(X, 0.1), model.predict_shift(X, 0.1), atol=1e-3)


@every_kind
def test_works_with_scikit_learn(kind, y):
    with pytest.raises(NotFittedError):
        kind().predict(X)
    search = GridSearchCV(kind(**QUICK | {"n_rounds": 1}), {"steps_per_round": [1, 60]}, cv=2)
    best = search.fit(X, y).best_estimator_
    assert best.steps_per_round == 60
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(best)).predict(X), best.predict(X))


def test_a_fit_leaves_no_trace(tmp_path, monkeypatch, capfd, recwarn):
    monkeypatch.chdir(tmp_path)
    state = torch.get_rng_state()
    gmb.GeoMedRegressor(**QUICK).fit(X, Y)
    assert torch.get_rng_state().equal(state)
    assert (list(tmp_path.iterdir()), capfd.readouterr(), recwarn.list) == ([], ("", ""), [])


def test_ctrl_c_stays_a_keyboard_interrupt():
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        gmb.GeoMedRegressor(**QUICK).fit(X, Y, callbacks=[Interrupt(1, KeyboardInterrupt)])
    assert signal.getsignal(signal.SIGINT) is handler


def test_rows_without_target_or_weight_have_no_influence():
    model = gmb.GeoMedRegressor(**QUICK)
    expected = model.fit(X[10:], Y[10:]).predict(X)
    with pytest.warns(UserWarning, match="left out 10 of 200 rows"):
        model.fit(X, np.r_[[np.nan] * 10, Y[10:]])
    np.testing.assert_array_equal(model.predict(X), expected)
    model.fit(X, np.r_[[1e6] * 10, Y[10:]], sample_weight=np.arange(200) >= 10)
    np.testing.assert_array_equal(model.predict(X), expected)


def test_weights_stay_with_their_rows():
    y = np.arange(400) % 2
    model = gmb.GeoMedRegressor(**QUICK, shrinkage=0, batch_size=32)
    model.fit(np.ones((400, 1)), y, sample_weight=1 + 8 * y)
    assert model.predict([[1]]) == pytest.approx(0.9, abs=0.04)


def test_the_eval_set_is_the_one_scored_and_every_row_is_boosted():
    eval_X, eval_y = line(50, seed=1)
    model = gmb.GeoMedRegressor(**QUICK, shrinkage=0).fit(X, Y, eval_set=(eval_X, eval_y))
    last = model.history_.iloc[-1]
    assert last.validation_score == pytest.approx(crps_before_balance(model, eval_X, eval_y))
    assert last.effective_rows == pytest.approx(200)


def test_resumes_only_its_own_checkpoint(tmp_path):
    model = gmb.GeoMedRegressor(learner=Tiny, **QUICK)
    with pytest.raises(InterruptedError):
        model.fit(X, Y, callbacks=[Interrupt(in_round=3)], checkpoint_dir=tmp_path)
    # Other data start again, and so reach round 1.
    with pytest.raises(InterruptedError), pytest.warns(UserWarning, match="other data or options"):
        model.fit(X, -Y, callbacks=[Interrupt(in_round=1)], checkpoint_dir=tmp_path)
    model.fit(X, Y, callbacks=[Interrupt(in_round=1)], checkpoint_dir=tmp_path)
    np.testing.assert_array_equal(model.predict(X), clone(model).fit(X, Y).predict(X))
    assert list(tmp_path.iterdir()) == [model.checkpoint_]


def with_value(array, value):
    array = array.copy()
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("kind", "data", "cause"),
    [
        (gmb.GeoMedRegressor, (X[:0], Y[:0]), "empty"),
        (gmb.GeoMedRegressor, (X[:, :0], Y), "empty"),
        (gmb.GeoMedRegressor, (X[:, 0], Y), r"\[rows, columns\]"),
        (gmb.GeoMedRegressor, (X, Y[1:]), "X has 200 rows, but y has 199"),
        (gmb.GeoMedRegressor, (with_value(X, np.inf), Y), "column '0' holds 'inf'"),
        (gmb.GeoMedRegressor, (X, with_value(Y, -np.inf)), "column 'y' holds '-inf'"),
        (gmb.GeoMedRegressor, (X, ["high"] * 200), "'high', which is not a number"),
        (gmb.GeoMedRegressor, (X, Y * np.nan), "y is missing in every row"),
        (gmb.GeoMedRegressor, (X, P), "GeoMedSimplexRegressor"),
        (gmb.GeoMedRegressor, (X, Y, -np.ones(200)), "sample_weight must be finite, non-neg"),
        (gmb.GeoMedRegressor, (X, Y, np.ones(3)), r"sample_weight must be \[200\]"),
        (gmb.GeoMedRegressor, (pd.DataFrame(X, columns=list("aab")), Y), r"named \['a'\]"),
        (gmb.GeoMedRegressor, (pd.DataFrame({"y": Y}), Y), "still has the target column 'y'"),
        (gmb.GeoMedSimplexRegressor, (X, with_value(P, 0.3)), "sum to 1, but row 7"),
        (gmb.GeoMedSimplexRegressor, (X, with_value(P, [2, -1, 0, 0])), "non-negative"),
        (gmb.GeoMedClassifier, (X, Y), "labels must be text, integers or booleans"),
        (gmb.GeoMedClassifier, (X, ["a"] * 200), "at least 2 classes"),
        (gmb.GeoMedVectorRegressor, (X, with_value(X, np.inf)), "not finite"),
        (gmb.GeoMedSimplexRegressor, (X, Y), "a column for each share"),
    ],
)
def test_bad_data_are_refused_before_training(kind, data, cause):
    with pytest.raises(ValueError, match=cause):
        kind().fit(*data, callbacks=[NoTraining()])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_rounds", 0),
        ("n_rounds", 2.5),
        ("geometry", "l2"),
        ("surrogate", "huber"),
        ("epsilon", 0),
        ("epsilon", "small"),
        ("alpha", 1),
        ("gamma", 0.5),
        ("shrinkage", -1),
        ("shrinkage", np.nan),
        ("reweighting", "surrogate"),
        ("start", "hot"),
        ("monitor", "kl"),
        ("patience", 0),
        ("holdout", 1),
        ("random_state", "zero"),
        ("learner", "forest"),
        ("preset", "slow"),
        ("calibrate", "yes"),
        ("steps_per_round", 0),
        ("weight_decay", -1),
        ("learning_rate", 0),
        ("batch_size", 0),
        ("validation_fraction", 2),
        ("accelerator", "abacus"),
        ("devices", 0),
        ("n_rounds", 10**9),
        ("strategy", "ddp_spawn"),
        ("precision", "64"),
        ("n_bins", 10**9),
        ("bounds", (0, 1)),
    ],
)
def test_a_wrong_option_is_named_before_training(name, value):
    with pytest.raises(ValueError, match=name):
        gmb.GeoMedRegressor(**{name: value}).fit(X, Y, callbacks=[NoTraining()])


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        (lambda in_features, out_features: nn.Linear(in_features, 1), r"= \[3, 4\], got \[3, 1\]"),
        (nn.Linear(3, 4), "an instance of Linear"),
        (lambda width: nn.Linear(3, 4), "cannot be made from"),
        (lambda **sizes: nn.Linear(**sizes).requires_grad_(False), "no parameters"),
    ],
)
def test_a_wrong_learner_is_refused_before_training(learner, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        gmb.GeoMedSimplexRegressor(learner=learner).fit(X, P, callbacks=[NoTraining()])
