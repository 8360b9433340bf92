import numpy as np
import pytest
import torch
from scipy.spatial import distance
from scipy.stats import entropy

from gmbtorch.maths import divergences

REFERENCES = {
    "l1": distance.cityblock,
    "l2": distance.euclidean,
    "tv": lambda p, q: np.maximum(p - q, 0).sum(),
    "hellinger": lambda p, q: np.sqrt(1 - np.sqrt(p * q).sum()),
    "kl": entropy,
    "sqrt_kl": lambda p, q: np.sqrt(entropy(p, q)),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_matches_reference(name):
    p, q = np.random.default_rng(0).dirichlet(np.ones(5), size=(2, 20))
    p[0] = [0, 0, 1, 0, 0]
    found = getattr(divergences, name)(torch.tensor(p), torch.tensor(q))
    np.testing.assert_allclose(found, list(map(REFERENCES[name], p, q)), rtol=1e-10)


@pytest.mark.parametrize("name", REFERENCES)
def test_a_perfect_prediction_has_zero_divergence_and_a_finite_gradient(name):
    p = torch.tensor([0.2, 0.8])
    q = p.clone().requires_grad_()
    divergence = getattr(divergences, name)(p, q)
    divergence.backward()
    assert divergence == 0
    assert q.grad.isfinite().all()


def test_hellinger_resolves_close_points_in_single_precision():
    p, q = torch.tensor([0.5, 0.5]), torch.tensor([0.5001, 0.4999])
    assert divergences.hellinger(p, q) == pytest.approx(1e-4 / 2**0.5, rel=1e-2)


def test_kl_with_zeros():
    corner = torch.tensor([1.0, 0.0])
    assert divergences.kl(corner, corner) == 0
    assert divergences.kl(corner, corner.flip(0)) == torch.inf
