"""Bins on the real line, and the distribution of a value within each bin."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.maths.iteration import can_branch
from gmbtorch.utils.devices import upload

# An unbounded tail's probability decays like x^-4. That is slow enough for an outlier to keep a
# usable log density, and fast enough for a finite variance.
_UNBOUNDED_SHAPE = 0.25


class BinDistributions(NamedTuple):
    """The distributions of `X = anchor + direction * D`, where `D` is generalised Pareto.

    This one family covers every kind of bin. Shape -1 is uniform on the bin, and scale 0 is a point
    mass. Any other negative shape is a tail that ends at a bound, and a positive shape is an
    unbounded tail. All fields are tensors of one size, and the methods' arguments broadcast against
    them.
    """

    anchor: Tensor
    direction: Tensor
    scale: Tensor
    shape: Tensor

    def at(self, index: Tensor) -> "BinDistributions":
        """Return the distributions of the bins at `index`."""
        return BinDistributions(*(_look_up(field, index) for field in self))

    def mean_minus(self, value: Tensor | float) -> Tensor:
        """Return `E[X] - value`, subtracting first so that a large offset costs no precision."""
        return (self.anchor - value) + self.direction * self.scale / (1 - self.shape)

    def variance(self) -> Tensor:
        return (self.scale / (1 - self.shape)).square() / (1 - 2 * self.shape)

    def mean_difference(self) -> Tensor:
        """Return `E|X - X'|` for two independent draws."""
        return 2 * self.scale / ((1 - self.shape) * (2 - self.shape))

    def mean_distance(self, value: Tensor) -> Tensor:
        """Return `E|X - value|`."""
        depth = self._depth(value)
        overshoot = self._survival(depth) * (self.scale + self.shape * depth.clamp_min(0))
        return depth.abs() + (2 * overshoot - self.scale) / (1 - self.shape)

    def mean_excess(self, value: Tensor) -> Tensor:
        """Return the mean of `max(X - value, 0)`."""
        return ((self.mean_distance(value) + self.mean_minus(value)) / 2).clamp_min(0)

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
        """Return the log density at a `value` inside the bin, or 0 if the bin is a point mass."""
        # A bounded tail's density is zero at the bound. The clamp keeps its log finite there.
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
    """A sequence of `K` adjacent bins on the real line, stored in float64.

    Args:
        edges: The `[K + 1]` edges, in non-decreasing order. An edge given twice is a point mass.
            The outer edges bound the outcome, and may be infinite.
        tail_scales: The scales of the lower and upper tail. If there are several bins, an end bin
            that is wider than its scale has a density that decays outwards. Every other bin of
            positive width is uniform.
        device: The device that holds the tensors.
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
        # A bin ends just below its upper edge, unless it is a point mass on that edge.
        inner = edges[1:-1]
        self._ends = inner.where(self.is_atom[:-1], inner.nextafter(inner.new_tensor(-math.inf)))
        self._copies: dict[torch.device, Bins] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached copies out of a pickle, since the loader may lack their devices."""
        return vars(self) | {"_copies": {}}

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def is_atom(self) -> Tensor:
        """A mask `[K]` of the bins that are point masses."""
        return self.within.scale == 0

    def to(self, device: torch.device) -> "Bins":
        """Return these bins on `device`."""
        if device == self.edges.device:
            return self
        if device not in self._copies:
            moved = self._copies[device] = copy.copy(self)
            moved.edges, moved._ends = upload(self.edges, device), upload(self._ends, device)
            moved.within = BinDistributions(*(upload(field, device) for field in self.within))
        return self._copies[device]

    def masses(self, cdf: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the probabilities `[n, K]` under a `cdf` that maps values `[m]` to `[n, m]`."""
        masses = pad(pad(cdf(self._ends), (1, 0)), (0, 1), value=1).diff().clamp_min(0)
        return masses / masses.sum(-1, keepdim=True)

    def value_at(self, index: Tensor, share: Tensor) -> Tensor:
        """Return the values below which lies this `share` of each of the bins at `index`."""
        edges = self.edges.where(self.edges.isfinite(), 0)
        uniform = _look_up(edges, index).lerp(_look_up(edges[1:], index), share)
        in_tail = _look_up(self.within.shape != -1, index)
        if can_branch(in_tail) and not in_tail.any():  # The tails' formula is several times slower.
            return uniform
        value = self.within.at(index).icdf(share).clamp(self.edges[index], self.edges[index + 1])
        return value.where(in_tail, uniform)

    def covers(self, values: Tensor) -> Tensor:
        """Return a mask of the `values` that lie between the outer edges, inclusive."""
        return (values >= self.edges[0]) & (values <= self.edges[-1])

    def locate(self, values: Tensor) -> Tensor:
        """Return the index of each value's bin.

        A value on a point mass belongs to the point mass. Any other value belongs to the bin with
        `lower <= value < upper`, or to the nearer end bin if there is no such bin.
        """
        values = values.double().contiguous()
        first_not_below = torch.searchsorted(self.edges, values)
        last_not_above = torch.searchsorted(self.edges, values, right=True) - 1
        return first_not_below.minimum(last_not_above).clamp(0, len(self) - 1)


def _look_up(per_bin: Tensor, index: Tensor) -> Tensor:
    """Return `per_bin[index]`, in half the time."""
    return per_bin.index_select(0, index.flatten()).view(index.shape)
