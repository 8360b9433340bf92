"""Certificates, against NumPy that sees only the members' outputs and the steps."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from support import KINDS, QUICK, boost, shares
from torch.utils.data import TensorDataset

import gmbtorch as gmb
from gmbtorch.datasets import queue
from gmbtorch.maths import iteration, weiszfeld
from gmbtorch.maths.certificate import Claim
from gmbtorch.maths.surrogates import SURROGATES

X = torch.from_numpy(shares()[0]).float()
WEIGHTS = np.random.default_rng(0).uniform(0.2, 2, 200)
DIVERGENCES = {
    "hellinger": lambda y, h: np.linalg.norm(y**0.5 - h**0.5, axis=-1) / 2**0.5,
    "tv": lambda y, h: abs(y - h).sum(-1) / 2,
    "kl": lambda y, h: entropy(y, h, axis=-1) ** 0.5,
    "vote": lambda y, h: y.argmax(-1) != h.argmax(-1),
    "l2": lambda y, h: np.linalg.norm(y - h, axis=-1),
    "l1": lambda y, h: abs(y - h).sum(-1),
}
TARGETS = {
    "outcomes": gmb.targets.Outcomes.from_values(KINDS["outcomes"][1], n_bins=8),
    "distributions": gmb.targets.Distributions(4),
    "labels": gmb.targets.Labels(4),
    "vectors": gmb.targets.Vectors.from_values(KINDS["vectors"][1]),
}
CASES = [
    (kind, geometry, surrogate)
    for kind, target in TARGETS.items()
    for geometry in target.geometries
    for surrogate in ["log", *(SURROGATES if not target.is_one_hot else [])]
]


def run(kind, **options):
    y = torch.from_numpy(KINDS[kind][1])
    data = gmb.BoostingData(TensorDataset(X, y), steps_per_round=25, sample_weight=WEIGHTS)
    booster = boost(data, target=TARGETS[kind], **{"calibrate": False} | options)
    return booster, TARGETS[kind].encode(y).double().numpy()


def check_every_prefix(booster, truth, cost=np.greater):
    records = [record for record in booster.history if record["step"]]
    assert len(records) > 1
    for size in range(1, len(records) + 1):
        ensemble = booster.prefix(size)
        claimed, share = ensemble.certificate, WEIGHTS / WEIGHTS.sum()
        divergence = DIVERGENCES[claimed.geometry]
        errors = divergence(truth[:, None], ensemble.member_points(X).double().numpy())
        steps, epsilons = np.array([[r["step"], r["epsilon"]] for r in records[:size]]).T

        exceedance = share @ (divergence(truth, ensemble(X).double().numpy()) > claimed.radius)
        margin = share @ ((errors <= epsilons.max()) @ steps <= claimed.alpha * steps.sum() + 1e-12)
        product = share @ np.exp((cost(errors, epsilons) - (1 - claimed.alpha)) @ steps)
        assert exceedance <= margin <= product
        found = claimed.exceedance, claimed.margin_bound, claimed.product_bound
        assert found == pytest.approx((exceedance, margin, product), rel=1e-4)
        assert claimed.radius == claimed.beta * epsilons.max()

        # Calibration may stretch the radius to fit. The theorem's own radius is not fitted.
        constants = {"ratio_bound": 1e4 * truth.shape[1], "one_hot": ensemble.target.is_one_hot}
        beta = gmb.beta_from_alpha(claimed.alpha, claimed.geometry, truth.shape[1], **constants)
        assert beta * epsilons.max() <= claimed.theorem_radius <= 1.01 * beta * epsilons.max()
        median = ensemble.median(ensemble.member_points(X), ensemble.votes).double().numpy()
        assert share @ (divergence(truth, median) > claimed.theorem_radius) <= margin
        assert claimed.theorem_radius <= claimed.radius


@pytest.mark.parametrize(("kind", "geometry", "surrogate"), CASES)
def test_the_chain_of_bounds_holds_at_every_round(kind, geometry, surrogate):
    seed = CASES.index((kind, geometry, surrogate))
    options = {"shrinkage": [1, 0.4][seed % 2], "random_state": seed}
    check_every_prefix(*run(kind, geometry=geometry, surrogate=surrogate, **options))


@pytest.mark.parametrize("kind", ["outcomes", "distributions", "labels"])
@pytest.mark.parametrize("geometry", ["hellinger", "tv", "kl"])
@pytest.mark.parametrize("sharpness", [0.2, 1.5])
def test_the_chain_holds_for_calibrated_predictions(kind, geometry, sharpness, monkeypatch):
    monkeypatch.setattr("gmbtorch.boosting.booster.fit_calibration", lambda *_: sharpness)
    booster, truth = run(kind, geometry=geometry, shrinkage=1, n_rounds=3, calibrate=True)
    assert booster.ensemble.sharpness == sharpness
    check_every_prefix(booster, truth)


@pytest.mark.parametrize("surrogate", SURROGATES)
def test_the_chain_holds_with_capped_surrogate_costs(surrogate):
    options = {"epsilon": 0.35, "alpha": 0.55, "reweighting": "surrogate", "surrogate": surrogate}
    check_every_prefix(
        *run("distributions", **options),
        lambda *a: SURROGATES[surrogate](*map(torch.tensor, a)).clamp_max(1).numpy(),
    )


def test_a_solver_that_stops_short_pays_in_beta(monkeypatch):
    # Three quarters of the vote are within 1 of the truth, and the rest is far off.
    members = torch.tensor([[[0.0, 1], [0, -1], [0.5, 0.5], [40, 0]]]).double()
    votes, truth = torch.full([4], 0.25).double(), torch.zeros(1, 2)
    claim = Claim("l2", d=2, one_hot=False, epsilon=1, alpha=0.7, gamma=0)

    def error_and_radius():
        certificate = claim.certify(claim.examine(members, votes, truth), torch.ones(1), 1)
        return gmb.geometric_median(members, votes, "l2").norm(), certificate.theorem_radius

    error, exact = error_and_radius()
    assert error <= exact == pytest.approx(0.7 / 0.4**0.5)
    monkeypatch.setattr(iteration, "_MAX_STEPS", 0)
    monkeypatch.setattr(weiszfeld, "_restart", lambda points, votes, centre, *_: centre)
    error, radius = error_and_radius()
    assert 1.03 * exact < error <= radius


def test_the_theorems_radius_is_reported_apart_from_what_calibration_needs(monkeypatch):
    monkeypatch.setattr("gmbtorch.boosting.booster.fit_calibration", lambda *_: 0.01)
    claimed = run("distributions", shrinkage=1, calibrate=True)[0].ensemble.certificate
    assert claimed.theorem_radius == pytest.approx(1.5933 * claimed.epsilon, rel=1e-3)
    assert claimed.radius > 1.1 * claimed.theorem_radius
    assert f"widened the theorem's radius, {claimed.theorem_radius:.3g}" in str(claimed)


@pytest.mark.parametrize("geometry", ["hellinger", "tv", "l2"])
def test_certified_rows_survive_a_corrupted_fifth_of_the_vote(geometry):
    kind = "vectors" if geometry == "l2" else "distributions"
    booster, truth = run(kind, geometry=geometry, alpha=0.85, gamma=0.4, shrinkage=1, n_rounds=6)
    ensemble, divergence = booster.ensemble, DIVERGENCES[geometry]
    claimed, members = ensemble.certificate, ensemble.member_points(X).double()
    assert claimed.beta == pytest.approx(gmb.beta_from_alpha(0.65, geometry, truth.shape[1]))
    hits = divergence(truth[:, None], members.numpy()) <= claimed.epsilon
    certified = hits @ ensemble.votes.numpy() > 0.85
    assert certified.mean() > 0.7

    # The worst place to take the vote from is the members that hit.
    honest = torch.from_numpy(hits) * ensemble.votes
    votes = ensemble.votes - 0.2 * honest / honest.sum(1, keepdim=True).clamp_min(0.2)
    rogue = np.eye(truth.shape[1])[truth.argmin(1)] * (1e6 if geometry == "l2" else 1)
    corrupted = gmb.geometric_median(
        torch.cat([members, torch.from_numpy(rogue)[:, None]], dim=1),
        torch.cat([votes.clamp_min(0), torch.full((200, 1), 0.2)], dim=1),
        geometry,
    ).numpy()
    assert (divergence(truth, corrupted)[certified] <= claimed.radius).all()
    moved = divergence(ensemble(X).double().numpy(), corrupted)
    assert (moved <= ensemble.shift(X, 0.4).numpy() + 1e-6)[certified].all()


@pytest.mark.parametrize("geometry", ["hellinger", "tv"])
def test_the_queue_task_has_a_certificate_that_says_something(geometry):
    table = queue(1500)
    model = gmb.GeoMedSimplexRegressor(
        geometry=geometry, shrinkage=1, **QUICK | {"steps_per_round": 300}
    )
    claimed = model.fit(table.iloc[:, :5], table.iloc[:, 5:]).certificate_
    assert not claimed.vacuous
    assert claimed.rows == 1350


def test_a_vacuous_certificate_says_so(regressor):
    assert regressor.certificate_.vacuous
    assert "Vacuous: the hellinger radius" in str(regressor.certificate_)
    unweighted = run("distributions", shrinkage=0)[0].ensemble.certificate
    assert str(unweighted).startswith("Vacuous: the product bound")
    assert not replace(unweighted, product_bound=0.9).vacuous


def test_the_kl_floor_makes_the_ratio_bound_true():
    ensemble = run("labels", geometry="kl")[0].ensemble
    for member in ensemble.members:
        member.learner[-1].weight.data *= 100  # Sure enough of itself to reach the floor.
    least = min(ensemble.member_points(X).min(), ensemble(X).min())
    assert least * ensemble.geometry.ratio_bound(4) == pytest.approx(1, rel=1e-5)


def test_a_perfect_member_has_no_exceedance():
    claimed = run("vectors", epsilon=100.0)[0].ensemble.certificate
    assert claimed.exceedance == claimed.margin_bound == claimed.product_bound == 0
