"""Ensembles whose members come from different learners."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger
from scipy.stats import norm, poisson
from support import QUICK, Gaussian, Interrupt, NoTraining, Tiny, forecaster, line, run, waves
from torch import nn

import gmbtorch as gmb
from gmbtorch import predict, train

X, Y = line(400)


def mixed(**options):
    learners = ["periodic_mlp", Tiny, Gaussian]
    return gmb.GeoMedRegressor(learner=learners, **QUICK | {"n_rounds": 5} | options)


def test_a_network_a_module_and_a_cdf_are_boosted_certified_saved_and_loaded(tmp_path):
    model = mixed(learner_args=[{"width": 32}, {"width": 8}, {"slope": 1.9}], shrinkage=1.0)
    model.set_params(validation_fraction=0, steps_per_round=100).fit(X, Y)
    history, ensemble = model.history_, model.ensemble_
    assert history.learner.tolist() == ["periodic_mlp", "Tiny", "Gaussian", "periodic_mlp", "Tiny"]
    assert (history.train_steps > 0).tolist() == [True, True, False, True, True]
    assert model.score(*line(seed=1)) > 0.9
    assert ensemble.sharpness != 1

    # The frozen member is its own CDF, on the bins.
    points, edges = model.predict_members(X).astype(float), ensemble.target.bins.edges.numpy()
    x = model.encoder_(pd.DataFrame(X).rename(columns=str))
    expected = np.diff(norm.cdf(edges, 1.9 * x[:, :1], 0.6))
    np.testing.assert_allclose(points[:, 2], expected, atol=1e-6)

    # The certificate, from the members' outputs alone.
    truth = np.eye(len(edges) - 1)[np.searchsorted(edges, Y, side="right") - 1]
    errors = np.linalg.norm(points**0.5 - truth[:, None] ** 0.5, axis=-1) / 2**0.5
    steps, epsilons = history.step.to_numpy(), history.epsilon.to_numpy()
    product = np.exp(((errors > epsilons) - 0.3) @ steps).mean()
    margin = ((errors <= epsilons.max()) @ steps <= 0.7 * steps.sum()).mean()
    certificate = model.certificate_
    assert (certificate.margin_bound, certificate.product_bound) == pytest.approx((margin, product))
    assert margin <= product < 1

    model.save(tmp_path)
    with pytest.raises(ValueError, match=r"learner=\[Tiny, Gaussian\]"):
        gmb.load(tmp_path, learner=Tiny)
    for learners in (model.learner, [Gaussian, Tiny]):
        loaded = gmb.load(tmp_path, learner=learners)
        np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
        assert loaded.certificate_ == certificate
    np.testing.assert_array_equal(loaded.fit(X, Y).predict(X), model.predict(X))


@pytest.mark.parametrize("options", [{}, {"block_size": 2}, {"start": "warm", "monitor": None}])
def test_a_mixed_fit_resumes_and_extends_to_the_undisturbed_one(options, tmp_path):
    expected = mixed(**options).fit(X, Y).predict(X)
    with pytest.raises(InterruptedError):
        mixed(**options).fit(X, Y, callbacks=[Interrupt(2)], checkpoint_dir=tmp_path)
    resumed = mixed(**options).fit(X, Y, callbacks=[Interrupt(1)], checkpoint_dir=tmp_path)
    np.testing.assert_array_equal(resumed.predict(X), expected)
    mixed(**options, n_rounds=4).fit(X, Y).save(tmp_path)
    extended = gmb.load(tmp_path, learner=[Tiny, Gaussian]).fit(X, Y, more_rounds=1)
    np.testing.assert_array_equal(extended.predict(X), expected)


def test_rounds_without_steps_give_no_warning_and_suit_a_rate_monitor(recwarn, tmp_path):
    model = gmb.GeoMedRegressor(learner=[Gaussian, Tiny], **QUICK)
    watchers = {"callbacks": [LearningRateMonitor("step")], "logger": CSVLogger(tmp_path)}
    model.fit(X, Y).fit(X, Y, more_rounds=1, **watchers)
    assert model.history_.train_steps.gt(0).tolist() == [False, False, False, True]
    assert recwarn.list == []


def test_pilots_tune_the_built_in_networks_of_a_list_and_every_learner_gets_a_round():
    learners = [Tiny, "mlp", Gaussian, "periodic_mlp", Tiny, partial(Tiny, width=4)]
    model = gmb.GeoMedRegressor(learner=learners, steps_per_round=12, random_state=0).fit(X, Y)
    arguments = model.tuned_params_["learner_args"]
    assert ["dropout" in own for own in arguments] == [False, True, False, True, False, False]
    assert len(model.ensemble_.members) == 6
    expected = model.predict(X)
    np.testing.assert_array_equal(
        model.set_params(**model.tuned_params_).fit(X, Y).predict(X), expected
    )


def test_a_cdf_puts_its_jumps_on_the_point_masses():
    counts = np.random.default_rng(0).poisson(2, 500).astype(float)
    target = gmb.targets.Outcomes.from_values(counts)
    points = target.project(lambda values: torch.tensor(poisson.cdf(values, [[1], [3]])))
    found = target.distribution(points).point_mass(torch.arange(5)[:, None])
    np.testing.assert_allclose(found, poisson.pmf(np.arange(5)[:, None], [1, 3]), atol=1e-6)


def test_a_frozen_part_is_stored_once(tmp_path):
    backbone = nn.Sequential(nn.Linear(3, 5000), nn.BatchNorm1d(5000), nn.Linear(5000, 16))
    backbone.eval().requires_grad_(False)

    def learner(in_features, out_features):
        return nn.Sequential(backbone, nn.Linear(16, out_features))

    model = gmb.GeoMedRegressor(learner=learner, **QUICK | {"steps_per_round": 5}).fit(X, Y)
    model.save(tmp_path)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert sum(tensor.shape == (16, 5000) for tensor in stored.values()) == 1
    size = sum(tensor.nbytes for tensor in backbone.state_dict().values())
    assert (tmp_path / "model.safetensors").stat().st_size < 1.1 * size
    loaded = gmb.load(tmp_path, learner=learner).ensemble_
    torch.testing.assert_close(loaded.state_dict(), model.ensemble_.state_dict(), atol=0, rtol=0)


class Flat(nn.Sequential):
    def __init__(self, in_features, out_features):
        super().__init__(nn.Flatten(), nn.LazyLinear(out_features))


def test_series_take_a_list_of_learners():
    frame = waves(3, 100)
    model = forecaster(learner=["seasonal_mlp", Flat], block_size=3).fit(
        frame[frame.ds < "2023-04"]
    )
    assert model.history_.learner.tolist() == ["seasonal_mlp", "Flat", "seasonal_mlp"]
    assert model.backtest(frame, refit=False).scores.model.WQL < 0.1


@pytest.mark.usefixtures("in_a_folder_with_line_csv")
def test_the_commands_take_a_list_of_learners(capsys):
    sizes = '[{"width":8},{"width":4}]'
    options = f"--learner mlp support.Tiny --learner_args {sizes} --block_size 2 --preset fast"
    run(train, f"--data line.csv --target y --out run --steps_per_round 10 {options}")
    assert capsys.readouterr().out.count("accepted") == 2 * 3
    run(train, "--config run/config.yaml --more_rounds 1")
    run(predict, "--model run --data line.csv --out forecast.csv --learner support.Tiny")
    members = gmb.load("run", learner=Tiny).ensemble_.members
    assert [member.spec.arguments["width"] for member in members] == [8, 4, 8, 4]


class Survival(Gaussian):
    def predict_cdf(self, x, values):
        return 1 - super().predict_cdf(x, values)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (gmb.GeoMedRegressor, {"learner_args": 3}, "a dict for each"),
        (gmb.GeoMedRegressor, {"learner": []}, "at least one learner"),
        (
            gmb.GeoMedRegressor,
            {"learner": ["mlp", Tiny], "learner_args": {"width": 4}},
            "a dict for",
        ),
        (gmb.GeoMedRegressor, {"learner": [Gaussian]}, "no parameters to train"),
        (gmb.GeoMedRegressor, {"learner": [Tiny, Survival]}, "must rise with the values"),
        (gmb.GeoMedVectorRegressor, {"learner": [Tiny, Gaussian]}, "needs outcomes"),
        (gmb.GeoMedRegressor, {"learner": [Tiny, "stump"]}, "cannot be fitted to outcomes"),
        (gmb.GeoMedRegressor, {"block_size": 0}, "block_size"),
    ],
)
def test_a_wrong_list_is_refused_before_training(kind, options, cause):
    with pytest.raises(ValueError, match=cause):
        kind(**QUICK | options).fit(X, Y, callbacks=[NoTraining()])
