"""The predictive distribution of an outcome."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import pad

from gmbtorch.distributions.bins import Bins


class PredictiveDistribution(Distribution, ABC):
    """A batch of laws on the real line.

    Arguments may be tensors, arrays or numbers. They broadcast against the batch shape as in any
    torch distribution, and results are float64.
    """

    def __init__(self, batch_shape: torch.Size, device: torch.device) -> None:
        self._device = device
        super().__init__(batch_shape, validate_args=False)

    @abstractmethod
    def point_mass(self, value: Any) -> Tensor: ...

    @abstractmethod
    def crps(self, value: Any) -> Tensor: ...

    def quantiles(self, levels: Any) -> Tensor:
        """Each row's quantiles at `levels` `[Q]`: `[..., Q]`."""
        return self.icdf(self._tensor(levels).view(-1, *[1] * len(self.batch_shape))).movedim(0, -1)

    def interval(self, coverage: float) -> Tensor:
        """The central interval's ends, `[..., 2]`."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be between 0 and 1, got {coverage}")
        return self.quantiles([(1 - coverage) / 2, (1 + coverage) / 2])

    def _tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value.to(self._device, torch.float64)
        return torch.tensor(np.asarray(value, dtype=np.float64), device=self._device)

    def _broadcast(self, value: Any) -> Tensor:
        tensor = self._tensor(value)
        return tensor.expand(np.broadcast_shapes(tensor.shape, self.batch_shape))

    def _levels(self, value: Any) -> Tensor:
        levels = self._tensor(value)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"levels must be between 0 and 1, got {value}")
        return self._broadcast(levels)


class BinnedDistribution(PredictiveDistribution):
    """A law given by the probability of each bin.

    Args:
        probs: `[..., K]`; the leading axes are the batch.
        bins: The K bins.

    >>> rain = BinnedDistribution(torch.tensor([0.75, 0.25]), Bins([0, 0, 8], (8, 8)))
    >>> rain.mean.item(), rain.cdf(0).item(), rain.icdf(0.875).item()
    (1.0, 0.75, 4.0)
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"probs": constraints.simplex}

    def __init__(self, probs: Tensor, bins: Bins) -> None:
        if probs.shape[-1:] != (len(bins),):
            raise ValueError(f"probs must be [..., {len(bins)}], got {list(probs.shape)}")
        cumulative = pad(probs.cumsum(-1, dtype=torch.float64), (1, 0))
        total = cumulative[..., -1:]
        self.probs, self._cumulative = probs / total, cumulative / total
        self.bins = bins.to(probs.device)
        super().__init__(probs.shape[:-1], probs.device)

    def __getitem__(self, index: Any) -> "BinnedDistribution":
        """The distributions at `index` of the batch."""
        rows = index if isinstance(index, tuple) else (index,)
        return BinnedDistribution(self.probs[(*rows, slice(None))], self.bins)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "BinnedDistribution":
        return BinnedDistribution(self.probs.expand(*batch_shape, -1), self.bins)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.bins.edges[0], self.bins.edges[-1])

    @property
    def mean(self) -> Tensor:
        origin = self._origin()
        return origin + (self.probs * self.bins.within.mean_minus(origin[..., None])).sum(-1)

    @property
    def variance(self) -> Tensor:
        laws = self.bins.within
        between = laws.mean_minus(self.mean[..., None]).square()
        return (self.probs * (between + laws.variance())).sum(-1)

    def log_prob(self, value: Any) -> Tensor:
        """The log mass on a point mass, and the log density elsewhere."""
        value, index = self._locate(value)
        inside = _take(self.probs, index).log() + self.bins.within.at(index).log_density(value)
        return inside.masked_fill(~self.bins.covers(value), -math.inf).where(~value.isnan(), value)

    def cdf(self, value: Any) -> Tensor:
        """`P(Y <= value)`."""
        value, index = self._locate(value)
        below, through = _take(self._cumulative, index), _take(self._cumulative, index + 1)
        return below.lerp(through, self.bins.within.at(index).cdf(value))

    def point_mass(self, value: Any) -> Tensor:
        """`P(Y = value)`."""
        value, index = self._locate(value)
        on_atom = self.bins.is_atom[index] & (self.bins.edges[index] == value)
        return _take(self.probs, index) * on_atom

    def icdf(self, value: Any) -> Tensor:
        """The least y with `cdf(y) >= value`."""
        level = self._levels(value)
        # searchsorted wants the batch first, and each row's levels last.
        n_sample_axes = level.ndim - len(self.batch_shape)
        samples, batch = level.shape[:n_sample_axes], level.shape[n_sample_axes:]
        by_row = level.reshape(samples.numel(), *batch).movedim(0, -1).contiguous()
        through = self._cumulative[..., 1:].expand(*batch, -1).contiguous()
        index = torch.searchsorted(through, by_row).movedim(-1, 0).reshape(level.shape)

        below = _take(self._cumulative, index)
        share = ((level - below) / (_take(self._cumulative, index + 1) - below)).nan_to_num(0)
        quantile = self.bins.within.at(index).icdf(share)
        return quantile.clamp(self.bins.edges[index], self.bins.edges[index + 1])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        uniform = torch.rand(shape, dtype=torch.float64, device=self.probs.device)
        return self.icdf(uniform.clamp_min(2**-53)).detach()

    def crps(self, value: Any) -> Tensor:
        """The continuous ranked probability score `E|Y - value| - E|Y - Y'| / 2`, exactly."""
        value, index = self._locate(value)
        laws, probs = self.bins.within, self.probs
        offsets = laws.mean_minus(value[..., None])
        own_bin = laws.at(index).mean_distance(value)
        distances = offsets.abs().scatter(-1, index[..., None], own_bin[..., None])
        # Draws from two bins differ, on average, by the difference of the bins' means.
        below_less_above = self._cumulative[..., :-1] + self._cumulative[..., 1:] - 1
        half_spread = offsets * below_less_above + probs * laws.mean_difference() / 2
        return (probs * (distances - half_spread)).sum(-1)

    def _origin(self) -> Tensor:
        """A point near each row's mass, from which small differences stay exact."""
        return self.bins.within.anchor[self.probs.argmax(-1)]

    def _locate(self, value: Any) -> tuple[Tensor, Tensor]:
        value = self._broadcast(value)
        return value, self.bins.locate(value)


def _take(per_bin: Tensor, index: Tensor) -> Tensor:
    """`per_bin[..., index]`, row by row."""
    return per_bin.expand(*index.shape, -1).gather(-1, index[..., None])[..., 0]
