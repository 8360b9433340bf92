"""Forecast totals, by adding up sample paths of their series."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmbtorch.distributions.conformal_levels import ConformalLevels, quantiles_by_step
from gmbtorch.distributions.copula import Copula, PathSampler
from gmbtorch.distributions.scaled import Scaling, SeriesDistribution

# A path's values are looked up among each forecast's quantiles, on a grid of normal scores.
_KNOTS_PER_UNIT, _KNOTS_PER_SIDE = 16, 64
_MIN_PATHS, _MAX_PATHS, _AFFORDABLE_DRAWS = 1000, 20_000, 30_000_000


class TotalForecasts(NamedTuple):
    """The forecasts of n totals. A total of one value keeps that value's exact quantiles.

    Attributes:
        paths: `[n, n_paths]`, the sum along each path.
        mean: `[n]`, the sum of the means.
        summed_quantiles: `[n, Q]`, the sum of the quantiles.
        n_values: `[n]`, how many values were added.
        n_fractional: `[n]`, how many of them need not be whole numbers.
    """

    paths: Tensor
    mean: Tensor
    summed_quantiles: Tensor
    n_values: Tensor
    n_fractional: Tensor

    def values(self) -> Tensor:
        """Return the `paths`, with the totals of whole numbers made whole."""
        return self.paths.round().where(self.n_fractional[:, None] == 0, self.paths)

    def table(self, levels: Sequence[float]) -> Tensor:
        """Return the mean and then the quantiles `[n, 1 + Q]`."""
        ordered = np.sort(self.values().numpy())
        ranks = np.ceil(np.multiply(levels, ordered.shape[1])).astype(int).clip(min=1)
        quantiles = torch.from_numpy(ordered[:, ranks - 1])
        quantiles = quantiles.where(self.n_values[:, None] > 1, self.summed_quantiles)
        return torch.cat([self.mean[:, None], quantiles], dim=1)


def default_paths(copula: Copula) -> int:
    """Return about as many paths as take a second, within the limits of what is useful."""
    draws_per_path = sum(copula.loadings.shape) * len(copula.step_correlation)
    return min(max(_AFFORDABLE_DRAWS // draws_per_path, _MIN_PATHS), _MAX_PATHS)


def forecast_totals(
    forecasts: Iterable[SeriesDistribution],
    sampler: PathSampler,
    numbers: Tensor,
    is_counted: Tensor,
    conformal: ConformalLevels,
    quantiles: Sequence[float],
) -> Iterator[TotalForecasts]:
    """Yield the totals in order, each as soon as its last window is added.

    So memory stays bounded, provided that the windows are in the order of their totals.

    Args:
        forecasts: Those of the W windows, in chunks.
        sampler: Draws from the windows' copula. Each of its paths is also used mirrored.
        numbers: `[W, horizon]`, the total that each step belongs to, counted from 0.
        is_counted: `[W, horizon]`, False for a step to leave out of its total.
        conformal: Corrects the levels of each step's quantiles.
        quantiles: The levels of the quantiles that will be asked for.
    """
    # How many totals are begun, and how many are finished, once each window has been added.
    n_begun = (1 + numbers.amax(1).cummax(0).values).tolist()
    n_finished = [*numbers.amin(1).flip(0).cummin(0).values.flip(0)[1:].tolist(), n_begun[-1]]
    n_yielded, unfinished = 0, list[Tensor]()
    for windows, steps in _draw_steps(forecasts, sampler, conformal, quantiles):
        last = int(windows[-1])
        n_open, n_ready = n_begun[last] - n_yielded, n_finished[last] - n_yielded
        # One more row takes the steps that are left out.
        rows = (numbers[windows] - n_yielded).where(is_counted[windows], n_open).flatten()
        sums = [v.new_zeros(n_open + 1, *v.shape[1:]).index_add_(0, rows, v)[:-1] for v in steps]
        for total, earlier in zip(sums, unfinished, strict=False):
            total[: len(earlier)] += earlier
        yield TotalForecasts(*(total[:n_ready] for total in sums))
        n_yielded, unfinished = n_finished[last], [total[n_ready:] for total in sums]


def _draw_steps(
    forecasts: Iterable[SeriesDistribution],
    sampler: PathSampler,
    conformal: ConformalLevels,
    quantiles: Sequence[float],
) -> Iterator[tuple[Tensor, TotalForecasts]]:
    """Yield the numbers `[n]` of a few windows, and each of their steps as a total of one value."""
    grid_levels = conformal.interpolated(torch.special.ndtr(_grid_scores()))
    levels, start = conformal.guaranteed(quantiles), 0
    for forecast in forecasts:
        mean, exact = forecast.mean, quantiles_by_step(forecast, levels)
        grid = _centred(quantiles_by_step(forecast, grid_levels), mean, forecast.scaling)
        counts = torch.ones_like(mean), (~forecast.scaling.whole).expand_as(mean).double()
        for some in torch.arange(len(mean), device="cpu").split(sampler.chunk_size):
            knots = sampler.scores(start + some).mul_(_KNOTS_PER_UNIT).round_()
            knots = knots.clamp_(-_KNOTS_PER_SIDE, _KNOTS_PER_SIDE)
            mirrored = torch.cat([knots, -knots], dim=-1).add_(_KNOTS_PER_SIDE).long()
            parts = [grid[some].gather(-1, mirrored), *(v[some] for v in (mean, exact, *counts))]
            yield start + some, TotalForecasts(*(part.flatten(0, 1) for part in parts))
        start += len(mean)


def _grid_scores() -> Tensor:
    knots = torch.arange(-_KNOTS_PER_SIDE, _KNOTS_PER_SIDE + 1, dtype=torch.float64, device="cpu")
    return knots / _KNOTS_PER_UNIT


def _centred(grid: Tensor, mean: Tensor, scaling: Scaling) -> Tensor:
    """Move the quantiles `[windows, horizon, knots]` so that paths have the forecasts' `mean`.

    The move is slight, but in a total of thousands it would add up faster than the noise does.
    """
    below = torch.special.ndtr(_grid_scores()[1:] - 0.5 / _KNOTS_PER_UNIT)
    chances = below.diff(prepend=below.new_zeros(1), append=below.new_ones(1))
    actual, wanted = (grid @ chances)[..., None], mean[..., None]
    lower, upper = scaling.lower[..., None], scaling.upper[..., None]
    # Above a lower bound the values are scaled, so that any mass on the bound stays there.
    scaled = lower + (grid - lower) * ((wanted - lower) / (actual - lower)).nan_to_num(1, 1, 1)
    return scaled.where(lower.isfinite(), grid + wanted - actual).minimum(upper)
