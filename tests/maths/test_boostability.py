import math

import numpy as np
import pytest
import torch

import gmbtorch as gmb
from gmbtorch.maths.geometry import GEOMETRIES
from gmbtorch.maths.radii import disagreement_radius, shift_radius

N = 1500


def double(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(
    ("alpha", "any_metric", "l2", "hellinger", "papers_hellinger"),
    [
        (0.6, 6, 1.342, 4.182, math.inf),
        (0.75, 3, 1.061, 1.376, 1.733),
        (0.9, 2.25, 1.007, 1.09, 1.134),
    ],
)
def test_the_table_of_constants(alpha, any_metric, l2, hellinger, papers_hellinger):
    found = [gmb.beta_from_alpha(alpha, name) for name in ("l1", "tv", "l2", "hellinger")]
    assert found == pytest.approx([any_metric, any_metric, l2, hellinger], abs=1e-3)
    paper = gmb.beta_from_alpha(alpha, "hellinger", constants="paper")
    assert paper == pytest.approx(papers_hellinger, abs=1e-3)


def test_only_some_constants_survive_at_one_half():
    names = ["l1", "tv", "vote", "l2", "hellinger"]
    assert [gmb.beta_from_alpha(0.5, name, 4) for name in names] == [4, 3, 1, math.inf, math.inf]
    assert gmb.beta_from_alpha(0.5, "l2", 1) == 1
    assert {gmb.beta_from_alpha(0.49, name, 1) for name in names} == {math.inf}


@pytest.mark.parametrize("beta", [1.1, 2, 3])
def test_alpha_from_beta_matches_the_closed_forms(beta):
    square, paper = beta**2, {"constants": "paper"}
    assert gmb.alpha_from_beta(beta, "l2") == pytest.approx(beta / (beta + (square - 1) ** 0.5))
    assert gmb.alpha_from_beta(beta, "hellinger") == pytest.approx(
        2**0.5 * square / ((2**0.5 + 1) * square - 1)
    )
    assert gmb.alpha_from_beta(beta, "hellinger", **paper) == pytest.approx(
        2 * square / (3 * square - 1)
    )
    kl = gmb.alpha_from_beta(2 * beta, "kl", ratio_bound=math.e, **paper)
    assert kl == pytest.approx(8 * square / (12 * square - 3))
    with pytest.raises(ValueError, match="at least 10"):
        gmb.alpha_from_beta(beta, "tv", 6, **paper)


def test_proposition_3_is_tight_near_one_half_and_only_there():
    points = torch.cat([torch.eye(4), torch.full((1, 4), 5.0)])

    def distance(alpha):
        return gmb.geometric_median(points, [alpha / 4] * 4 + [1 - alpha], "l1").abs().sum()

    assert distance(0.55) == gmb.beta_from_alpha(0.55, "l1", 4) == 4
    assert distance(0.75) == 0
    assert gmb.beta_from_alpha(0.75, "l1", 4) < gmb.beta_from_alpha(
        0.75, "l1", 4, constants="paper"
    )


@pytest.mark.parametrize("alpha", [0.55, 0.6, 0.75, 0.9])
def test_lemma_16_attains_the_l2_constant(alpha):
    cos = (1 - alpha) / alpha
    sin = (1 - cos**2) ** 0.5
    points = double([[sin, cos], [sin, -cos], [2 / sin, 0]])
    median = gmb.geometric_median(points, [alpha / 2, alpha / 2, 1 - alpha], "l2")
    assert median.tolist() == pytest.approx([gmb.beta_from_alpha(alpha, "l2"), 0], abs=1e-6)


@pytest.mark.parametrize("delta", [1e-3, 1e-5])
def test_proposition_7_a_majority_does_not_hold_the_sqrt_kl_median(delta):
    points = double([[delta, 1 - delta], [1 - delta, delta]])
    minority = 3 * (delta * math.log(1 / delta)) ** 0.5
    weights = double([1 - minority, minority])
    first = torch.cat([double([delta]), torch.logspace(-8, -1e-6, 4000, dtype=torch.float64)])
    candidates = torch.stack([first, 1 - first], dim=1)
    objective = gmb.divergences.sqrt_kl(points, candidates[:, None]) @ weights
    assert minority < 0.5
    assert objective.min() < objective[0] - 1e-4
    assert gmb.geometric_median(points, weights, "kl").equal(
        points[0]
    )  # Through Hellinger it does.


def adversaries(rng, name, d, one_hot):
    """Truths, three hits around each, and two misses that pull together."""

    def anywhere(*shape):
        if not GEOMETRIES[name].on_simplex:
            return rng.normal(size=(N, *shape, d)) * 10 ** rng.uniform(-1, 2, (N, *shape, 1))
        return rng.dirichlet(np.full(d, 0.3), (N, *shape))

    truth = np.eye(d)[rng.integers(d, size=N)] if one_hot else anywhere()
    hits = truth[:, None] + (anywhere(3) - truth[:, None]) * 10 ** rng.uniform(-2, 0, (N, 1, 1))
    misses = anywhere(2)
    misses[::2, 1] = misses[::2, 0]
    return double(truth), GEOMETRIES[name].floored(double(np.concatenate([hits, misses], axis=1)))


def split_vote(rng, alpha):
    return double(
        np.hstack([alpha * rng.dirichlet([3] * 3, N), (1 - alpha) * rng.dirichlet([1] * 2, N)])
    )


@pytest.mark.parametrize("d", [2, 3, 6])
@pytest.mark.parametrize(
    ("name", "one_hot"),
    [
        ("hellinger", False),
        ("kl", False),
        ("tv", False),
        ("tv", True),
        ("l2", False),
        ("l1", False),
        ("vote", True),
    ],
)
def test_a_random_search_finds_no_violation(name, one_hot, d):
    rng, space = np.random.default_rng(d), GEOMETRIES[name]
    for alpha in (0.52, 0.6, 0.7, 0.9):
        truth, members = adversaries(rng, name, d, one_hot)
        epsilon = space.divergence(truth[:, None], members[:, :3]).amax(1)
        error = space.divergence(truth, gmb.geometric_median(members, split_vote(rng, alpha), name))
        for constants in ("sharp", "paper"):
            terms = {
                "ratio_bound": space.ratio_bound(d),
                "one_hot": one_hot,
                "constants": constants,
            }
            assert not (error > gmb.beta_from_alpha(alpha, name, d, **terms) * epsilon + 1e-7).any()


@pytest.mark.parametrize("name", ["hellinger", "tv", "l2", "l1"])
def test_label_free_radii_bound_what_they_claim(name):
    rng, space, votes = (
        np.random.default_rng(0),
        GEOMETRIES[name],
        double([0.3, 0.2, 0.2, 0.2, 0.1]),
    )
    truth, members = adversaries(rng, name, 4, False)
    median = gmb.geometric_median(members, votes, name)
    distances = space.divergence(members, median[:, None])
    epsilon = space.divergence(truth[:, None], members[:, :3]).amax(1)
    radius = disagreement_radius(distances, votes, 0.7)
    assert (space.divergence(truth, median) <= epsilon + radius + 1e-9).all()

    bound = shift_radius(distances, votes, 0.4, name, 4)
    members[:, 1] = adversaries(rng, name, 4, False)[1][:, -1]
    assert (
        space.divergence(median, gmb.geometric_median(members, votes, name)) <= bound + 1e-7
    ).all()


def test_a_tied_vote_is_no_majority():
    distances, votes = torch.arange(10.0)[None], torch.full((10,), 0.1, dtype=torch.float64)
    assert disagreement_radius(distances, votes, 0.7) == 3  # Three tenths are not above 0.3.
