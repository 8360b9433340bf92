"""Move binned distributions beyond the range of their bins, on bins that reach further."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import torch
from torch import Tensor

from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.bins import Bins
from gmbtorch.utils.devices import constant

_GROWTH = 1.13  # Each added bin is this much wider than the one before.
_REACH = 20  # In multiples of the range of the bins.
_NODES = 32
_MIN_PILE, _MAX_BEYOND_PILE = 0.01, 0.001  # Shares of the rows.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# Equally likely values of a standard normal amount, and an evenly spread fraction for each.
_NORMAL_NODES = [NormalDist().inv_cdf((node + 0.5) / _NODES) for node in range(_NODES)]
_DITHERS = [(node + 0.5) * _GOLDEN_RATIO % 1 for node in range(_NODES)]


class Support(NamedTuple):
    """Which values an outcome takes, judged by the training rows.

    Attributes:
        is_whole: Whether they are whole, and so are rounded up or down at random when they move.
        has_lower_mass: Whether the lower bound has a point mass, as zero has among sales.
        floor: The point mass at which they pile up and end, as ratings do; or minus infinity.
        cap: Likewise at the upper end.
    """

    is_whole: bool
    has_lower_mass: bool
    floor: float
    cap: float

    @classmethod
    def of(cls, bins: Bins, usual: Tensor) -> Self:
        """Read it from `usual` `[K]`, the bins' probabilities over all rows."""
        return cls(_is_whole(bins, usual), bool(bins.is_atom[0]), *_floor_and_cap(bins, usual))


def extend_bins(bins: Bins, tail_reach: float | None = None) -> Bins:
    """Return the bins with each tail cut into many, which widen outwards.

    They reach `tail_reach` times the tail's scale, or by default many times the range of the bins.
    """
    if len(bins) == 1:
        return bins
    edges, span = bins.edges, float(bins.edges[-2] - bins.edges[1])
    added, tail_scales = [], []
    ends = zip((-1, 1), edges[[1, -2]], edges[[0, -1]], bins.tail_scales, strict=True)
    for direction, start, bound, scale in ends:
        reach = tail_reach * scale if tail_reach else _REACH * max(span, scale)
        first_width = max(scale / 4, reach / 20_000)
        count = math.ceil(math.log1p(reach / first_width * (_GROWTH - 1)) / math.log(_GROWTH))
        depths = (first_width * _GROWTH ** torch.arange(count, device="cpu").double()).cumsum(0)
        depths = depths[depths < (bound - start).abs() - first_width / 2]
        added.append(start + direction * depths)
        tail_scales.append(scale + float(depths[-1]) / 4 if len(depths) else scale)
    # Far from zero, a narrow bin can be lost to rounding.
    new_edges = torch.cat(added).unique()
    return Bins(
        torch.cat([edges, new_edges[~torch.isin(new_edges, edges)]]).sort().values, tail_scales
    )


def refinement(bins: Bins, finer: Bins) -> tuple[Tensor, Tensor]:
    """Return the bin `[K']` that each of the `finer` bins is part of, and its share of that bin."""
    owners = bins.locate(finer.within.mean_minus(0))
    within = bins.within.at(owners)
    shares = within.cdf(finer.edges[1:]) - within.cdf(finer.edges[:-1])
    return owners, shares.where(owners.bincount()[owners] > 1, 1)


def move(forecast: BinnedDistribution, shift: Tensor, spread: Tensor, support: Support) -> Tensor:
    """Return the probabilities `[n, K]` once a normal amount has been added to each forecast.

    Where the lower bound has a point mass, as zero has among sales, that mass stays. The other
    values are then multiplied, to the same effect on the mean.

    Args:
        forecast: The n distributions.
        shift: `[n]`, the mean of the amount.
        spread: `[n]`, its standard deviation.
        support: Which values the result may take.
    """
    bins, probs, lower = forecast.bins, forecast.probs, forecast.bins.edges[0]
    amounts = shift[:, None] + spread[:, None] * constant(_NORMAL_NODES, like=shift)
    below, starts, widths = probs.cumsum(1) - probs, bins.edges[:-1], bins.edges.diff()

    def cdf(values: Tensor) -> Tensor:
        limits = values
        if support.is_whole:
            limits = values.floor() + constant(_DITHERS, like=shift)[:, None]
        # `[n, nodes, values]`: where each limit was before the amount moved it.
        if support.has_lower_mass:
            height = (forecast.mean - lower).clamp_min(1e-300)
            factors = (1 + amounts / height[:, None]).clamp_min(1e-6)
            before = lower + (limits - lower) / factors[..., None]
        else:
            before = limits - amounts[..., None]
        before = before.flatten(1)
        # All but the two far tails are uniform, and this is much faster than the general CDF.
        index = torch.searchsorted(bins.edges[1:-1], before, right=True)
        share = ((before - starts[index]) / widths[index]).nan_to_num_(0).clamp_(0, 1)
        by_node = below.gather(1, index).addcmul_(share, probs.gather(1, index))
        total = by_node.unflatten(1, (_NODES, -1)).mean(1)
        return total.masked_fill(values < support.floor, 0).masked_fill(values >= support.cap, 1)

    return bins.masses(cdf)


def _is_whole(bins: Bins, usual: Tensor) -> bool:
    """Return whether most of the rows are on point masses, and those are all whole numbers."""
    atoms = bins.edges[1:][bins.is_atom]
    return len(atoms) > 1 and bool(usual[bins.is_atom].sum() > 0.5) and atoms.equal(atoms.round())


def _floor_and_cap(bins: Bins, usual: Tensor) -> tuple[float, float]:
    """Return the point masses at which the rows pile up and end, as ratings do; or infinities."""
    is_pile, through = bins.is_atom & (usual >= _MIN_PILE), usual.cumsum(0)
    floors = bins.edges[1:][is_pile & (through - usual < _MAX_BEYOND_PILE)]
    caps = bins.edges[1:][is_pile & (1 - through < _MAX_BEYOND_PILE)]
    return max(floors.tolist(), default=-math.inf), min(caps.tolist(), default=math.inf)
