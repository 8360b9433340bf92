import numpy as np
import pytest
import torch
from lightning import Callback
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import NoTraining, boost, line
from torch.utils.data import TensorDataset

import gmbtorch as gmb


@pytest.mark.parametrize("n_classes", [2, 4])
def test_samme_equals_scikit_learn(n_classes):
    X, y = make_classification(600, 6, n_informative=4, n_classes=n_classes, random_state=0)
    X, initial = X.astype(np.float32), np.random.default_rng(0).uniform(0.5, 2, 400)
    theirs, ours = [], []

    class Tree(DecisionTreeClassifier):
        def fit(self, X, y, sample_weight):
            theirs.append(sample_weight.copy())
            return super().fit(X, y, sample_weight)

    class Watch(Callback):
        def on_train_epoch_start(self, trainer, _):
            ours.append(trainer.callbacks[0].row_weights)

    reference = AdaBoostClassifier(Tree(max_depth=1), n_estimators=25).fit(
        X[:400], y[:400], initial
    )
    rows = TensorDataset(torch.from_numpy(X[:400]), torch.from_numpy(y[:400]))
    booster = boost(
        gmb.BoostingData(rows, sample_weight=initial),
        "stump",
        gmb.targets.Labels(n_classes),
        extra=[Watch()],
        geometry="vote",
        alpha=1 / n_classes,
        n_rounds=25,
    )
    np.testing.assert_allclose(torch.stack(ours), theirs, rtol=1e-9)
    np.testing.assert_allclose([r["step"] for r in booster.history], reference.estimator_weights_)
    np.testing.assert_array_equal(
        booster.ensemble(torch.from_numpy(X)).argmax(1), reference.predict(X)
    )

    certificate, errors = booster.ensemble.certificate, reference.estimator_errors_
    if n_classes > 2:
        assert certificate is None
    else:
        assert certificate.product_bound == pytest.approx(
            np.prod(2 * (errors * (1 - errors)) ** 0.5)
        )
        assert certificate.exceedance == pytest.approx(
            1 - reference.score(X[:400], y[:400], initial)
        )


def test_the_stump_is_a_regression_tree_of_depth_one():
    rng = np.random.default_rng(0)
    X, y, weights = rng.integers(9, size=(80, 3)), rng.normal(size=(80, 2)), rng.random(80)
    stump = gmb.learners.Stump(3, 2)
    stump.fit_weighted(torch.tensor(X).float(), torch.tensor(y), torch.tensor(weights))
    expected = DecisionTreeRegressor(max_depth=1).fit(X, y, weights).predict(X)
    np.testing.assert_allclose(stump(torch.tensor(X).float()), expected, atol=1e-6)


def test_medboost_is_a_weighted_median_and_resumes_and_loads(tmp_path):
    X, y = line()
    classical = {"geometry": "l1", "alpha": 0.5, "epsilon": 1.5, "standardize": False}
    model = gmb.GeoMedVectorRegressor(learner="stump", monitor=None, random_state=0, **classical)
    with pytest.raises(InterruptedError):
        model.fit(X, y, callbacks=[StopAtRound3()], checkpoint_dir=tmp_path)
    model.fit(X, y, checkpoint_dir=tmp_path).save(tmp_path)

    members, votes = model.predict_members(X)[..., 0], model.ensemble_.votes.numpy()
    expected = np.quantile(members, 0.5, axis=1, weights=votes, method="inverted_cdf")
    np.testing.assert_allclose(gmb.load(tmp_path).predict(X)[:, 0], expected)
    assert model.certificate_.radius == 1.5
    assert model.certificate_.exceedance == pytest.approx(np.mean(abs(y - expected) > 1.5))
    assert model.history_.equals(model.fit(X, y).history_)


class StopAtRound3(Callback):
    def on_train_epoch_start(self, trainer, _):
        if trainer.current_epoch == 2:
            raise InterruptedError


def test_a_self_fitting_learner_cannot_give_a_density():
    with pytest.raises(ValueError, match="cannot be fitted to outcomes"):
        gmb.GeoMedRegressor(learner="stump").fit(*line(), callbacks=[NoTraining()])
