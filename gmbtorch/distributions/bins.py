"""Bins on the real line, and the law of an outcome within each."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# An unbounded tail decays like a fourth power: slowly enough that an outlier keeps a usable
# log density, fast enough for a finite variance.
_UNBOUNDED_SHAPE = 0.25


class BinDistributions(NamedTuple):
    """The laws of `anchor + direction * D`, where D is generalised Pareto.

    One family covers every bin: shape -1 is uniform on the bin, scale 0 is a point mass, another
    negative shape is a tail that ends on a bound, and a positive shape is an endless tail.
    All fields have one shape, against which the methods' arguments broadcast.
    """

    anchor: Tensor
    direction: Tensor
    scale: Tensor
    shape: Tensor

    def at(self, index: Tensor) -> "BinDistributions":
        return BinDistributions(*(field[index] for field in self))

    def mean_minus(self, value: Tensor | float) -> Tensor:
        """`E[X] - value`, subtracting first so that a large offset costs no precision."""
        return (self.anchor - value) + self.direction * self.scale / (1 - self.shape)

    def variance(self) -> Tensor:
        return (self.scale / (1 - self.shape)).square() / (1 - 2 * self.shape)

    def mean_difference(self) -> Tensor:
        """`E|X - X'|` for two independent draws."""
        return 2 * self.scale / ((1 - self.shape) * (2 - self.shape))

    def mean_distance(self, value: Tensor) -> Tensor:
        """`E|X - value|`."""
        depth = self._depth(value)
        overshoot = self._survival(depth) * (self.scale + self.shape * depth.clamp_min(0))
        return (depth + (2 * overshoot - self.scale) / (1 - self.shape)).abs()

    def cdf(self, value: Tensor) -> Tensor:
        depth = self._depth(value)
        survival = self._survival(depth)
        continuous = torch.where(self.direction > 0, 1 - survival, survival)
        return torch.where(self.scale > 0, continuous, depth >= 0)

    def icdf(self, level: Tensor) -> Tensor:
        log_survival = torch.where(self.direction > 0, (-level).log1p(), level.log())
        depth = self.scale * (-self.shape * log_survival).expm1() / self.shape
        return self.anchor + self.direction * depth

    def log_density(self, value: Tensor) -> Tensor:
        """For a value inside the bin; zero on a point mass."""
        # The clamp keeps a bound itself, where a tail's density reaches zero, finite.
        log_stretch = self._log_stretch(self._depth(value)).clamp_min(-36.0)
        log_density = -(1 / self.shape + 1) * log_stretch - self.scale.log()
        return torch.where(self.scale > 0, log_density, 0)

    def _depth(self, value: Tensor) -> Tensor:
        return self.direction * (value - self.anchor)

    def _log_stretch(self, depth: Tensor) -> Tensor:
        return (self.shape * depth.clamp_min(0) / self.scale).clamp_min(-1).log1p()

    def _survival(self, depth: Tensor) -> Tensor:
        return torch.where(self.scale > 0, (-self._log_stretch(depth) / self.shape).exp(), 0)


class Bins:
    """K bins in order, in float64.

    Args:
        edges: `[K + 1]`, non-decreasing. An edge given twice is a point mass. The outer edges
            bound the outcome, and may be infinite.
        tail_scales: How far the first and the last bin spread outwards. The others are uniform.
    """

    def __init__(
        self,
        edges: Tensor | Sequence[float],
        tail_scales: Sequence[float] = (1.0, 1.0),
        device: torch.device | str = "cpu",
    ) -> None:
        self.edges = edges = torch.as_tensor(edges, dtype=torch.float64, device=device)
        self.tail_scales = tuple(tail_scales)
        if edges.ndim != 1 or len(edges) < 2 or not (edges.diff() >= 0).all():
            raise ValueError(f"edges must be two or more numbers in order, got {edges.tolist()}")
        if not (edges[2:] > edges[:-2]).all():
            raise ValueError("an edge may be given twice, for a point mass, but not more often")
        if len(edges) == 2 and not edges.isfinite().all():
            raise ValueError(f"a single bin needs finite edges, got {edges.tolist()}")
        if len(tail_scales) != 2 or not all(0 < scale < math.inf for scale in tail_scales):
            raise ValueError(f"tail_scales must be two positive numbers, got {tail_scales}")

        widths = edges.diff()
        anchor, scale = edges[:-1].clone(), widths.clone()
        direction, shape = torch.ones_like(widths), -torch.ones_like(widths)
        for end, tail_scale in zip((0, -1), tail_scales, strict=True):
            width = float(widths[end])
            if len(widths) > 1 and width > tail_scale:
                scale[end] = tail_scale
                shape[end] = _UNBOUNDED_SHAPE if math.isinf(width) else -tail_scale / width
                if end == 0:
                    anchor[0], direction[0] = edges[1], -1
        self.within = BinDistributions(anchor, direction, scale, shape)
        self._copies: dict[torch.device, Bins] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Without the copies on other devices, which a machine that loads it may lack."""
        return vars(self) | {"_copies": {}}

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def is_atom(self) -> Tensor:
        """`[K]`: which bins are point masses."""
        return self.within.scale == 0

    def to(self, device: torch.device) -> "Bins":
        if device == self.edges.device:
            return self
        if device not in self._copies:  # Making one synchronises a GPU, so not at every step.
            self._copies[device] = Bins(self.edges, self.tail_scales, device)
        return self._copies[device]

    def covers(self, values: Tensor) -> Tensor:
        """Which of `values` lie within the bounds."""
        return (values >= self.edges[0]) & (values <= self.edges[-1])

    def locate(self, values: Tensor) -> Tensor:
        """Each value's bin: a point mass on it, else the bin with `lower <= value < upper`."""
        values = values.double().contiguous()
        first_not_below = torch.searchsorted(self.edges, values)
        last_not_above = torch.searchsorted(self.edges, values, right=True) - 1
        return first_not_below.minimum(last_not_above).clamp(0, len(self) - 1)
