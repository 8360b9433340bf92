"""Simple statistics of each feature, which guide the default network's settings."""

import torch
from scipy.stats import chi2
from torch import Tensor

from gmbtorch.targets import Target

_GROUPS = 5
_COMPONENTS = 3


def many_valued(x: Tensor) -> list[int]:
    """Return the features of `x` `[n, features]` that take more than two values."""
    between = (x > x.amin(0)) & (x < x.amax(0))
    return between.any(0).nonzero()[:, 0].tolist()


def related(x: Tensor, y: Tensor, target: Target) -> list[int]:
    """Return the features that are related to `y` on their own. About one more passes by chance.

    The test is an analysis of variance of the target's principal components, between the
    quintiles of the feature.
    """
    truth = target.encode(y).double()
    if target.is_ordered:  # Bins are in order, which only their running sum shows.
        truth = truth.cumsum(1)
    components, sizes, _ = torch.linalg.svd(truth - truth.mean(0), full_matrices=False)
    components = components[:, sizes > 1e-6 * sizes[0]][:, :_COMPONENTS] * len(x) ** 0.5

    columns = x.T.contiguous()
    # Ties share their middle rank. An indicator's two values are at least half the ranks apart.
    ordered = columns.sort().values
    ranks = torch.searchsorted(ordered, columns) + torch.searchsorted(ordered, columns, right=True)
    groups = ranks * _GROUPS // (2 * len(x))
    statistic, freedom = truth.new_zeros(len(columns)), truth.new_full([len(columns)], -1)
    for group in range(_GROUPS):
        members = (groups == group).double()
        counts = members.sum(1)
        statistic += (members @ components).square().sum(1) / counts.clamp_min(1)
        freedom += counts > 0
    chances = chi2.sf(statistic.numpy(), freedom.numpy() * components.shape[1])
    return (chances < 1 / len(columns)).nonzero()[0].tolist()
