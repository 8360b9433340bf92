"""Learners: modules from a batch of inputs to `[batch, out_features]`.

A learner that is an ensemble in itself gives `[batch, branches, out_features]`. Each branch is
trained on its own cost, and the member's point is the mean of the branches' points.
"""

from collections.abc import Callable
from typing import Protocol

from torch import nn

from gmbtorch.learners.layers import Branches, BranchLinear, ByteDropout, PeriodicEmbedding
from gmbtorch.learners.networks import MLP, PeriodicMLP, ResidualMLP
from gmbtorch.learners.sequence import SeasonalMLP
from gmbtorch.learners.stump import Stump

__all__ = [
    "MLP",
    "BranchLinear",
    "Branches",
    "ByteDropout",
    "PeriodicEmbedding",
    "PeriodicMLP",
    "ResidualMLP",
    "SeasonalMLP",
    "Stump",
]


class LearnerFactory(Protocol):
    """Makes a learner. A module class with these two arguments is one."""

    def __call__(self, *, in_features: int, out_features: int) -> nn.Module: ...


# The only learners that a saved model can name by itself.
LEARNERS: dict[str, Callable[..., nn.Module]] = {
    "periodic_mlp": PeriodicMLP,
    "mlp": MLP,
    "residual_mlp": ResidualMLP,
    "stump": Stump,
    "seasonal_mlp": SeasonalMLP,
}
NETWORKS = (PeriodicMLP, MLP, ResidualMLP)
DEFAULT_LEARNER = "periodic_mlp"
DEFAULT_SERIES_LEARNER = "seasonal_mlp"
