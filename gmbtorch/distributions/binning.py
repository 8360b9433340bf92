"""Choose bins for a sample of outcomes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri

from gmbtorch.distributions.bins import Bins
from gmbtorch.maths.outliers import fences
from gmbtorch.utils.limits import MAX_BINS

Bounds = tuple[float | None, float | None]
Floats = NDArray[np.float64]

_SMOOTHING_BINS = 4  # The standard deviation of the Gaussian smoothing kernel, in bins.
# Tails are heavy if the values span this many interquartile ranges. Normal ones span under 6.
_HEAVY_SPAN = 10
_LINEAR_SPAN = 1.5  # The width of a `LogScale`, in interquartile ranges.


class LogScale(NamedTuple):
    """A scale for heavy tails. It is linear within a `width` of the `centre`, and then a log."""

    centre: float
    width: float

    @classmethod
    def for_heavy_tails(cls, y: Floats) -> "LogScale | None":
        """Return the scale for the outcomes `y` `[n]`, or None if their tails are not heavy."""
        others = y[~np.isin(y, find_atoms(y))]
        if len(others) < 20:
            return None
        small, low, centre, high = np.quantile(others, [0.05, 0.25, 0.5, 0.75]).tolist()
        least, most = fences(torch.from_numpy(others))
        if not most - least > _HEAVY_SPAN * (high - low) > 0:
            return None
        are_amounts = least >= 0 and 0 < small < high - low
        return cls(0.0, small) if are_amounts else cls(centre, _LINEAR_SPAN * (high - low))

    def __call__(self, values: Floats) -> Floats:
        return np.arcsinh((values - self.centre) / self.width)

    def of_tensor(self, values: torch.Tensor) -> torch.Tensor:
        return ((values.double() - self.centre) / self.width).asinh()

    def inverse(self, scaled: Floats) -> Floats:
        return self.centre + self.width * np.sinh(scaled)


def fit_bins(y: Floats, n_bins: int, bounds: Bounds, scale: LogScale | None = None) -> Bins:
    """Choose about `n_bins` bins for the outcomes `y` `[n]`.

    Values that repeat often become point masses, and each end gets a tail unless it is at a bound.
    The bins are spread on the `scale`, if there is one.
    """
    if not isinstance(n_bins, int | np.integer) or not 2 <= n_bins <= MAX_BINS:
        raise ValueError(f"n_bins must be an integer from 2 to {MAX_BINS}, got {n_bins!r}")
    least, most = fences(torch.from_numpy(y))
    atoms = find_atoms(y[(least <= y) & (y <= most)])
    lower, upper = _resolve_bounds(y, atoms, bounds)
    if y.min() == y.max():
        return Bins([y[0], y[0]])

    # The tails hold the few most extreme rows, from which they learn their probability. A single
    # outlier then moves neither the edges nor the tail scales, which are based on medians.
    y = np.sort(y)
    tail_rows = min(max(3, len(y) // 1000), (len(y) - 1) // 4)
    first, last = y[tail_rows], y[-1 - tail_rows]
    body = y[(y >= first) & (y <= last) & ~np.isin(y, atoms)]
    count = max(math.ceil(n_bins * len(body) / len(y)), min(n_bins // 2, len(body) // 8))
    if scale:
        low, high = scale(np.array([first, last]))
        inner = scale.inverse(_spread_edges(scale(body), low, high, count)[1:-1])
    else:
        inner = _spread_edges(body, first, last, count)
    # Between two point masses with no row in between, one bin is enough.
    occupied = np.isin(np.searchsorted(atoms, inner), np.searchsorted(atoms, body))
    inner = np.array([first, *inner[occupied], last])
    edges = np.sort(np.concatenate([np.unique([lower, *inner, *atoms, upper]), atoms]))

    # The extreme rows can be close by chance, so a tail's scale is at least their typical spacing,
    # measured over twice as many values.
    distinct = np.unique(y)
    near = min(max(1, 2 * tail_rows), len(distinct) - 1)
    scales = [
        _tail_scale(edges[1] - y, np.median(np.diff(distinct[: near + 1]))),
        _tail_scale(y - edges[-2], np.median(np.diff(distinct[-near - 1 :]))),
    ]
    return Bins(edges.tolist(), scales)


def check_bounds(bounds: Bounds, least: float, most: float) -> tuple[float, float]:
    """Return `bounds` with None as infinity. Raise if `least` or `most` lies outside them."""
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (lower, upper), got {bounds!r}")
    lower = -math.inf if bounds[0] is None else bounds[0]
    upper = math.inf if bounds[1] is None else bounds[1]
    if not lower <= least <= most <= upper:
        raise ValueError(f"y runs from {least} to {most}, outside the bounds {bounds}")
    return lower, upper


def smoothed_histogram(counts: Floats, bins: Bins) -> Floats:
    """Return smoothed probabilities `[K]` from the bins' `counts`, to initialise the output head.

    Empty gaps between point masses, such as those between whole numbers, get almost no probability.
    """
    continuous = _is_continuous(counts, bins)
    masses = np.maximum(counts, 0.01)
    order = np.arange(continuous.sum())
    near = np.exp(-(((order - order[:, None]) / _SMOOTHING_BINS) ** 2) / 2)
    masses[continuous] = near @ masses[continuous] / near.sum(axis=1)
    return masses / masses.sum()


def even_positions(counts: Floats, bins: Bins) -> Floats:
    """Return evenly spaced positions `[K]` in `[0, 1]` for the centres of the bins.

    Empty gaps between point masses take up no space.
    """
    spans = (_is_continuous(counts, bins) | bins.is_atom.numpy()).astype(np.float64)
    return (spans.cumsum() - spans / 2) / spans.sum()


def normal_positions(masses: Floats) -> Floats:
    """Return positions `[K]` in `[0, 1]` on which the bins' `masses` form a normal distribution."""
    scores = ndtri(masses.cumsum() - masses / 2)
    return (scores - scores[0]) / (scores[-1] - scores[0])


def _is_continuous(counts: Floats, bins: Bins) -> NDArray[np.bool_]:
    """Return a mask `[K]` of the bins that are neither point masses nor empty gaps between them."""
    atom = np.pad(bins.is_atom.numpy(), 1, constant_values=True)
    return ~atom[1:-1] & ~((counts == 0) & atom[:-2] & atom[2:])


def find_atoms(y: Floats) -> Floats:
    """Return the values that repeat too often for chance, which become point masses."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= min(32, len(y) / 3):
        return values
    repeats = counts >= max(10, len(y) / 100)
    # A repeated minimum or maximum is probably a floor or a cap, so it needs fewer repeats.
    repeats[[0, -1]] |= counts[[0, -1]] >= max(3, len(y) / 500)
    return values[repeats]


def _resolve_bounds(y: Floats, atoms: Floats, bounds: Bounds) -> tuple[float, float]:
    """Return the bounds as numbers.

    The lower bound defaults to 0 if `y` is non-negative, and has a point mass at 0, is integral, or
    is skewed as amounts are.
    """
    lower, upper = check_bounds(bounds, y.min(), y.max())
    low, centre, high = np.quantile(y, [0.1, 0.5, 0.9])
    is_skewed = high - centre > 2 * (centre - low) and high > 3 * low
    counts_or_amounts = y.min() >= 0 and (0 in atoms or (y == y.round()).all() or is_skewed)
    return 0.0 if bounds[0] is None and counts_or_amounts else lower, upper


def _spread_edges(body: Floats, first: float, last: float, count: int) -> Floats:
    """Return edges at equally spaced quantiles of an even mix of `body` and a uniform density."""
    if len(body) < 2 or first == last:
        return np.array([first, last])
    # Use few knots, so that the widths follow the shape of the sample and not its noise.
    levels = np.linspace(0, 1, int(np.clip(len(body) // 16, 2, max(2, count))) + 1)
    knots = np.concatenate([[first], np.quantile(body, levels[1:-1]), [last]])
    blend = (levels + (knots - first) / (last - first)) / 2
    return np.interp(np.linspace(0, 1, count + 1), blend, knots)


def _tail_scale(excess: Floats, spacing: float) -> float:
    """Estimate an exponential scale from the median positive `excess`, no less than `spacing`."""
    beyond = excess[excess > 0]
    typical = np.median(beyond) / math.log(2) if len(beyond) >= 3 else 0.0
    return float(max(typical, spacing))
