"""Learners: modules from a batch of inputs to `[batch, out_features]`."""

from typing import Protocol

import torch
from torch import Tensor, nn

from gmbtorch.model.stump import Stump


class LearnerFactory(Protocol):
    """Makes a learner. A module class with these two arguments is one."""

    def __call__(self, *, in_features: int, out_features: int) -> nn.Module: ...


class PeriodicMLP(nn.Module):
    """The default learner: an MLP on standardised features and on waves of each feature.

    The waves let it resolve sharp steps in a feature. They start with no weight and learn
    slowly, so a smooth target gets a smooth fit.

    Args:
        width: Units in each hidden layer.
        depth: Hidden layers.
        dropout: After each hidden layer but the last.
        n_frequencies: For each feature; fewer on wide tables, to keep the first layer small.
        bandwidth: The typical highest frequency, in radians per standard deviation.

    >>> PeriodicMLP(in_features=5, out_features=3)(torch.zeros(2, 5)).shape
    torch.Size([2, 3])
    """

    _WAVE_GAIN = 0.2
    _MAX_WAVES = 512

    def __init__(
        self,
        in_features: int,
        out_features: int,
        width: int = 128,
        depth: int = 3,
        dropout: float = 0.1,
        n_frequencies: int = 8,
        bandwidth: float = 15.0,
    ) -> None:
        super().__init__()
        if width < 1 or depth < 1:
            raise ValueError(f"width and depth must be at least 1, got {width} and {depth}")
        n_frequencies = min(n_frequencies, self._MAX_WAVES // in_features)
        scales = bandwidth * torch.logspace(-1, 0, n_frequencies)
        self.frequencies = nn.Parameter(torch.randn(in_features, n_frequencies) * scales)
        self.wave_weight = nn.Parameter(torch.zeros(2 * in_features * n_frequencies, width))
        self.stem = nn.Linear(in_features, width)

        hidden: list[nn.Module] = []
        for _ in range(depth - 1):
            hidden += [nn.SiLU(), nn.Dropout(dropout), nn.Linear(width, width)]
        output = nn.Linear(width, out_features)
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
        self.body = nn.Sequential(*hidden, nn.SiLU(), output)

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, in_features]` -> `[batch, out_features]`."""
        angles = (x[..., None] * self.frequencies).flatten(1)
        waves = torch.cat([angles.sin(), angles.cos()], dim=1)
        return self.body(torch.addmm(self.stem(x), waves, self.wave_weight, alpha=self._WAVE_GAIN))


# The only learners that a saved model can name by itself.
LEARNERS: dict[str, LearnerFactory] = {"periodic_mlp": PeriodicMLP, "stump": Stump}
DEFAULT_LEARNER = "periodic_mlp"
