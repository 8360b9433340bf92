import numpy as np
import pytest
import torch
from scipy.optimize import linprog, minimize
from support import DEVICES

import gmbtorch as gmb
from gmbtorch.maths import hellinger, iteration, weiszfeld
from gmbtorch.maths import median as median_module
from gmbtorch.maths.geometry import GEOMETRIES

NAMES = ["hellinger", "tv", "l2", "l1"]
every_geometry = pytest.mark.parametrize("geometry", NAMES)


def draw(seed, n=40, members=6, d=4, concentration=1.0):
    rng = np.random.default_rng(seed)
    points = rng.dirichlet(np.full(d, concentration), size=(n, members))
    return torch.tensor(points), torch.tensor(rng.uniform(0.2, 1, (n, members)))


def objective(points, weights, median, geometry):
    distances = GEOMETRIES[geometry].divergence(points, median[..., None, :])
    return (distances * weights).sum(-1) / weights.sum(-1)


def by_linear_programme(points, weights, on_simplex):
    members, d = points.shape
    pick, slack = np.tile(np.eye(d), (members, 1)), np.eye(members * d)
    total = {"A_eq": [[1] * d + [0] * members * d], "b_eq": [1]} if on_simplex else {}
    return linprog(
        np.concatenate([np.zeros(d), np.repeat(weights, d)]),
        A_ub=np.block([[pick, -slack], [-pick, -slack]]),
        b_ub=np.concatenate([points.ravel(), -points.ravel()]),
        **total,
    ).x[:d]


def by_multistart(points, weights, on_sphere):
    points = np.sqrt(points) if on_sphere else points

    def place(u):
        return np.abs(u) / np.linalg.norm(u) if on_sphere else u

    def cost(u):
        return weights @ np.linalg.norm(points - place(u), axis=1)

    found = [minimize(cost, start).x for start in [points.mean(0), *(points + 0.02)]]
    best = place(min([*found, *points], key=cost))
    return best**2 if on_sphere else best


@every_geometry
@pytest.mark.parametrize(("members", "d", "concentration"), [(3, 3, 0.2), (6, 2, 1), (7, 5, 0.3)])
def test_reaches_the_optimum_that_scipy_finds(geometry, members, d, concentration):
    points, weights = draw(1, 8, members, d, concentration)
    solver = by_linear_programme if geometry in ("tv", "l1") else by_multistart
    constrained = geometry in ("tv", "hellinger")
    reference = [
        solver(p, w, constrained) for p, w in zip(points.numpy(), weights.numpy(), strict=True)
    ]
    ours = gmb.geometric_median(points, weights, geometry)
    best = objective(points, weights, torch.tensor(np.array(reference)), geometry)
    assert (objective(points, weights, ours, geometry) <= best + 1e-9).all()


@every_geometry
@pytest.mark.parametrize("seed", range(3))
class TestProperties:
    def test_member_order(self, geometry, seed):
        points, weights = draw(seed)
        order = torch.randperm(6)
        torch.testing.assert_close(
            gmb.geometric_median(points[:, order], weights[:, order], geometry),
            gmb.geometric_median(points, weights, geometry),
        )

    def test_class_order(self, geometry, seed):
        points, weights = draw(seed)
        order = torch.randperm(4)
        torch.testing.assert_close(
            gmb.geometric_median(points[..., order], weights, geometry),
            gmb.geometric_median(points, weights, geometry)[:, order],
        )

    def test_duplicates_equal_summed_weights(self, geometry, seed):
        points, _ = draw(seed, members=5)
        counts = torch.tensor([3, 1, 2, 1, 3])
        torch.testing.assert_close(
            gmb.geometric_median(points.repeat_interleave(counts, 1), None, geometry),
            gmb.geometric_median(points, counts, geometry),
        )

    def test_zero_weight_removes_a_member(self, geometry, seed):
        points, weights = draw(seed)
        weights[:, 0] = 0
        torch.testing.assert_close(
            gmb.geometric_median(points, weights, geometry),
            gmb.geometric_median(points[:, 1:], weights[:, 1:], geometry),
        )

    def test_a_majority_is_the_median(self, geometry, seed):
        points, weights = draw(seed)
        weights[:, 2] = weights.sum(-1)
        torch.testing.assert_close(gmb.geometric_median(points, weights, geometry), points[:, 2])


@pytest.mark.parametrize("geometry", ["hellinger", "tv"])
@pytest.mark.parametrize("concentration", [0.02, 1, 100])
def test_results_lie_on_the_simplex(geometry, concentration):
    points, weights = draw(0, concentration=concentration)
    median = gmb.geometric_median(points.float(), weights, geometry)
    assert (median >= 0).all()
    torch.testing.assert_close(median.sum(-1), torch.ones(40))


@every_geometry
def test_identical_members_give_that_point(geometry):
    point = torch.tensor([0.1, 0.0, 0.9])
    assert gmb.geometric_median(point.expand(5, 3), geometry=geometry).equal(point)


@pytest.mark.parametrize("geometry", ["l2", "l1"])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_duplicates_hold_the_median_at_any_scale(geometry, scale):
    points = torch.tensor([[1.0], [1], [1], [10], [20]]) * scale
    assert gmb.geometric_median(points, geometry=geometry) == points[0]


def test_hellinger_leaves_a_local_minimum():
    # From the mean, a descent stalls midway between two equal votes.
    points = torch.tensor([[0.9, 0.05, 0.05], [0.05, 0.9, 0.05]], dtype=torch.float64)
    assert (gmb.geometric_median(points) == points).all(-1).any()
    torch.testing.assert_close(gmb.geometric_median(torch.eye(3)), torch.full((3,), 1 / 3))


def test_only_hard_rows_are_restarted_and_the_easy_ones_lose_nothing(monkeypatch):
    easy, hard = draw(0, 100, d=8, concentration=20), draw(0, 300, 4, 3, concentration=0.3)
    shares, restart = [], hellinger._restart

    def spy(step, squares, table, votes, hard):
        shares.append(hard.double().mean())
        return restart(step, squares, table, votes, hard)

    monkeypatch.setattr(hellinger, "_restart", spy)
    gmb.geometric_median(*easy)
    screened = objective(*hard, gmb.geometric_median(*hard), "hellinger")
    assert shares[0] == 0
    assert 0 < shares[1] < 1
    monkeypatch.setattr(hellinger, "_is_global", lambda r, *_: torch.zeros(len(r)) > 0)
    torch.testing.assert_close(screened, objective(*hard, gmb.geometric_median(*hard), "hellinger"))


@pytest.mark.parametrize("geometry", ["hellinger", "l2"])
def test_residual_tells_whether_the_solver_converged(geometry, monkeypatch):
    points, weights = draw(0, d=8, concentration=5)
    assert gmb.geometric_median(points, weights, geometry, return_residual=True)[1].max() < 1e-8
    monkeypatch.setattr(iteration, "_MAX_STEPS", 0)
    monkeypatch.setattr(hellinger, "_restart", lambda step, squares, *_: squares)
    monkeypatch.setattr(weiszfeld, "_restart", lambda points, votes, centre, *_: centre)
    assert gmb.geometric_median(points, weights, geometry, return_residual=True)[1].min() > 1e-3


@every_geometry
def test_chunks_and_batch_axes_do_not_matter(geometry, monkeypatch):
    points, weights = draw(0)
    whole = gmb.geometric_median(points, weights, geometry)
    monkeypatch.setattr(median_module, "_CPU_CHUNK_ELEMENTS", 70)
    chunked = gmb.geometric_median(points.view(5, 8, 6, 4), weights.view(5, 8, 6), geometry)
    torch.testing.assert_close(chunked, whole.view(5, 8, 4))
    assert gmb.geometric_median(points[:0], weights[0], geometry).shape == (0, 4)


@every_geometry
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_module_keeps_device_and_dtype_and_tracks_no_gradient(geometry, device, dtype):
    points, weights = draw(0, concentration=5)
    given = points.to(device, dtype).requires_grad_()
    with torch.device("meta"):
        median, residual = gmb.GeometricMedian(geometry)(given, weights, return_residual=True)
    assert (median.device, median.dtype, median.requires_grad) == (given.device, dtype, False)
    assert residual.shape == (40,)
    expected = gmb.geometric_median(points, weights, geometry)
    tolerance = 0.03 if dtype == torch.bfloat16 else 1e-4
    torch.testing.assert_close(median.cpu().double(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("points", "weights", "geometry", "cause"),
    [
        (torch.ones(3), None, "l2", "points must be"),
        (torch.ones(0, 2), None, "l2", "points must be"),
        (torch.ones(3, 2), None, "l3", "geometry must be one of"),
        (torch.ones(3, 2), [1, 1], "l2", r"weights must be \[3\]"),
        (torch.ones(3, 2), [0, 0, 0], "l2", "not all zero"),
        (torch.ones(3, 2), [2, -1, 1], "l2", "non-negative"),
        (torch.ones(3, 2), None, "tv", "sum to 1"),
        (torch.full((3, 2), torch.nan), None, "l1", "finite"),
    ],
)
def test_bad_input_names_its_cause(points, weights, geometry, cause):
    with pytest.raises(ValueError, match=cause):
        gmb.geometric_median(points, weights, geometry)


@pytest.mark.parametrize("d", [2, 3])
def test_distances_between_many_members_take_no_more_memory_than_the_points(monkeypatch, d):
    sizes, objectives = [], hellinger._objectives

    def measured(squares, votes):
        sizes.append(squares.numel())
        return objectives(squares, votes)

    monkeypatch.setattr(hellinger, "_objectives", measured)
    points = (10 * torch.randn(40, 60, d)).softmax(-1)
    gmb.geometric_median(points, geometry="hellinger")
    assert 0 < max(sizes) <= points.numel()


@pytest.mark.parametrize("spread", [1e-5, 1e-3, 0.1, 3])
@pytest.mark.parametrize(("members", "d"), [(5, 130), (4, 3), (40, 6)])
def test_float32_hellinger_is_as_good_as_many_plain_weiszfeld_steps(members, d, spread):
    points = (3 * torch.randn(30, 1, d) + spread * torch.randn(30, members, d)).softmax(-1)
    weights, roots = torch.rand(members).double() + 0.2, points.double().sqrt()
    centre = roots.mean(1)
    for _ in range(1000):
        springs = weights / (roots - centre[:, None]).norm(dim=-1).clamp_min(1e-12)
        centre = torch.nn.functional.normalize((springs[..., None] * roots).sum(1), dim=-1)
    ours = gmb.geometric_median(points, weights).double()
    found, best = (objective(points.double(), weights, m, "hellinger") for m in (ours, centre**2))
    assert (found <= best + 2e-7).all()


@pytest.mark.parametrize("geometry", ["hellinger", "tv"])
def test_a_row_alone_gets_the_median_that_it_gets_in_a_batch(geometry):
    points, weights = draw(0, 200, 7, 30)
    alone = [gmb.geometric_median(p, w, geometry) for p, w in zip(points, weights, strict=True)]
    torch.testing.assert_close(torch.stack(alone), gmb.geometric_median(points, weights, geometry))
