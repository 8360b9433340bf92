"""Learners: the modules that are boosted. Each maps a batch of inputs to `[batch, out_features]`.

A learner may itself be a small ensemble of branches, and return `[batch, branches, out_features]`.
Each branch is then trained on its own loss, and the learner predicts the mean of the branches'
predictions.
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
    """A callable that builds a learner, such as a module class that takes these two arguments."""

    def __call__(self, *, in_features: int, out_features: int) -> nn.Module: ...


# A saved model can rebuild these learners by name. Any other must be passed to `load`.
LEARNERS: dict[str, Callable[..., nn.Module]] = {
    "periodic_mlp": PeriodicMLP,
    "mlp": MLP,
    "residual_mlp": ResidualMLP,
    "stump": Stump,
    "seasonal_mlp": SeasonalMLP,
}
NETWORKS = (PeriodicMLP, MLP, ResidualMLP)  # The learners that accept all the arguments of `MLP`.
DEFAULT_LEARNER = "periodic_mlp"
DEFAULT_SERIES_LEARNER = "seasonal_mlp"
