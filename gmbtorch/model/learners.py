"""Learners: modules from a batch of inputs to `[batch, out_features]`."""

from typing import Protocol

import torch
from torch import Tensor, nn

from gmbtorch.model.stump import Stump

_EMBEDDING_SIZE = 4
_MAX_FREQUENCIES = 512  # Over all features.


class LearnerFactory(Protocol):
    """Makes a learner. A module class with these two arguments is one."""

    def __call__(self, *, in_features: int, out_features: int) -> nn.Module: ...


class PeriodicEmbedding(nn.Module):
    """Each feature as `size` learned mixtures of its own sines and cosines.

    Frequencies start spread over a decade below `bandwidth`, in radians per standard deviation.
    """

    def __init__(self, n_features: int, size: int, n_frequencies: int, bandwidth: float) -> None:
        super().__init__()
        scales = bandwidth * torch.logspace(-1, 0, n_frequencies)
        self.frequencies = nn.Parameter(torch.randn(n_features, 1, n_frequencies) * scales)
        waves = 2 * n_frequencies
        self.mixtures = nn.Parameter(torch.randn(n_features, waves, size) / max(1, waves) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, features]` -> `[batch, features * size]`."""
        angles = x.T[..., None] * self.frequencies
        waves = torch.cat([angles.sin(), angles.cos()], dim=-1)
        return (waves @ self.mixtures).transpose(0, 1).flatten(1)


class PeriodicMLP(nn.Module):
    """The default learner: an MLP on the features and their embeddings, which resolve sharp steps.

    Args:
        width: Units in each hidden layer.
        depth: Hidden layers.
        dropout: After each hidden layer but the last.
        n_frequencies: For each feature; fewer on wide tables. 0 gives a plain MLP.
        bandwidth: As in `PeriodicEmbedding`. By default `100 / in_features`: fine detail in many
            features at once would only memorise the rows.

    >>> PeriodicMLP(in_features=5, out_features=3)(torch.zeros(2, 5)).shape
    torch.Size([2, 3])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        width: int = 128,
        depth: int = 3,
        dropout: float = 0.1,
        n_frequencies: int = 16,
        bandwidth: float | None = None,
    ) -> None:
        super().__init__()
        if width < 1 or depth < 1:
            raise ValueError(f"width and depth must be at least 1, got {width} and {depth}")
        n_frequencies = min(n_frequencies, _MAX_FREQUENCIES // in_features)
        size = min(_EMBEDDING_SIZE, n_frequencies)
        bandwidth = 100 / in_features if bandwidth is None else bandwidth
        self.embedding = PeriodicEmbedding(in_features, size, n_frequencies, bandwidth)

        layers: list[nn.Module] = [nn.Linear(in_features * (1 + size), width)]
        for _ in range(depth - 1):
            layers += [nn.SiLU(), nn.Dropout(dropout), nn.Linear(width, width)]
        output = nn.Linear(width, out_features)
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
        self.body = nn.Sequential(*layers, nn.SiLU(), output)

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, in_features]` -> `[batch, out_features]`."""
        return self.body(torch.cat([x, self.embedding(x)], dim=1))


# The only learners that a saved model can name by itself.
LEARNERS: dict[str, LearnerFactory] = {"periodic_mlp": PeriodicMLP, "stump": Stump}
DEFAULT_LEARNER = "periodic_mlp"
