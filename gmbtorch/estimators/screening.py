"""Simple statistics of each feature, which guide the default network's settings."""

from typing import cast

import torch
from scipy.stats import chi2, rankdata
from torch import Tensor

from gmbtorch.data.observations import Observations
from gmbtorch.distributions.scores import pit_range
from gmbtorch.maths.outliers import winsorise
from gmbtorch.targets import Outcomes, Target

_GROUPS = 5
_COMPONENTS = 3
_CHUNK_ROWS = 8192


def many_valued(x: Tensor) -> list[int]:
    """Return the features of `x` `[n, features]` that take more than two values."""
    between = (x > x.amin(0)) & (x < x.amax(0))
    return between.any(0).nonzero()[:, 0].tolist()


def target_components(y: Tensor, target: Target) -> Tensor:
    """Return a few centred numbers `[n, m]` that sum up each row's target, however wild it is."""
    if target.is_ordered:
        scores = torch.special.ndtri(_ranks(y, cast(Outcomes, target)))
        return (scores - scores.mean())[:, None]
    truth = target.encode(y).double()
    if not target.is_density:
        truth = torch.stack([winsorise(column) for column in truth.T], dim=1)
    return _principal_components(truth)


def ridge_error(x: Tensor, y: Tensor, target: Target) -> float:
    """Return a ridge regression's leave-one-out error, as a share of the target's variance."""
    from sklearn.linear_model import RidgeCV  # Prediction should not wait for this import.

    components = target_components(y, target)[:, 0]
    if len(y) < 3 or not (variance := float(components.var())):
        return 1.0
    return -RidgeCV().fit(x.double(), components).best_score_ / variance


def related(x: Tensor, y: Tensor, target: Target) -> list[int]:
    """Return the features that are related to `y` on their own. About one more passes by chance.

    The test is an analysis of variance of the target's principal components, between the
    quintiles of the feature.
    """
    truth = target.encode(y).double()
    if target.is_ordered:  # Bins are in order, which only their running sum shows.
        truth = truth.cumsum(1) if y.ndim == 1 else target_components(y, target)
    components = _principal_components(truth)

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


def _ranks(y: Tensor, target: Outcomes) -> Tensor:
    """Return where `[n]` in (0, 1) each outcome lies among all, given its exposure or its bound."""
    if y.ndim == 1:
        return torch.from_numpy(rankdata(y) / (len(y) + 1))

    def middles(rows: Tensor) -> Tensor:
        values, is_censored, exposure = Observations.unpack(rows)
        forecast = target.distribution(target.marginal.expand(len(rows), -1), exposure)
        top, width = pit_range(forecast, values, is_censored)
        return top - width / 2

    return (len(y) * torch.cat([middles(rows) for rows in y.split(_CHUNK_ROWS)]) + 0.5) / (
        len(y) + 1
    )


def _principal_components(points: Tensor) -> Tensor:
    """Return the first principal components `[n, m]` of `points` `[n, d]`, at unit variance."""
    components, sizes, _ = torch.linalg.svd(points - points.mean(0), full_matrices=False)
    return components[:, sizes >= 1e-6 * sizes[0]][:, :_COMPONENTS] * len(points) ** 0.5
