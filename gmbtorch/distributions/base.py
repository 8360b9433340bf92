"""What every predictive distribution offers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from gmbtorch.utils.devices import upload


class PredictiveDistribution(Distribution, ABC):
    """A batch of distributions on the real line.

    Arguments may be tensors, arrays or numbers. They broadcast against the batch shape as in any
    torch distribution, and results are float64.
    """

    def __init__(self, batch_shape: torch.Size, device: torch.device) -> None:
        self._device = device
        super().__init__(batch_shape, validate_args=False)

    @abstractmethod
    def point_mass(self, value: Any) -> Tensor:
        """Return `P(Y = value)`."""

    @abstractmethod
    def crps(self, value: Any) -> Tensor:
        """Return the continuous ranked probability score for the outcome `value`."""

    def quantiles(self, levels: Any) -> Tensor:
        """Return each row's quantiles `[..., Q]` at `levels` `[Q]`."""
        return self.icdf(self._tensor(levels).view(-1, *[1] * len(self.batch_shape))).movedim(0, -1)

    def interval(self, coverage: float) -> Tensor:
        """Return the ends `[..., 2]` of the central interval that holds this `coverage`."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be between 0 and 1, got {coverage}")
        return self.quantiles([(1 - coverage) / 2, (1 + coverage) / 2])

    def _tensor(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            value = torch.from_numpy(np.array(value, dtype=np.float64))
        return upload(value, self._device).double()

    def _broadcast(self, value: Any) -> Tensor:
        tensor = self._tensor(value)
        return tensor.expand(np.broadcast_shapes(tensor.shape, self.batch_shape))

    def _levels(self, value: Any) -> Tensor:
        check_levels(value)
        return self._broadcast(value)


def check_levels(value: Any) -> None:
    """Raise unless every level is in [0, 1]. Levels are checked where they are, to spare a GPU."""
    levels = value if isinstance(value, Tensor) else np.asarray(value, dtype=np.float64)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"levels must be between 0 and 1, got {value}")
