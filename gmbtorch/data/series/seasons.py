"""Choose the default season lengths and context length for a set of series."""

import torch
from torch import Tensor

from gmbtorch.data.series.panel import Panel

# The default context exceeds `_AMPLE_CONTEXT` steps only for a long horizon or a long season.
_MIN_CONTEXT, _AMPLE_CONTEXT = 32, 512
_LONG_CYCLES, _LONG_CONTEXT = 6, 1024  # Of a second season: the most cycles, and the most steps.
# The search for a season uses at most this many series, and this many recent steps of each.
_MAX_SERIES = 128
_MAX_STEPS = 2048
_LONGEST_SEASON = 400
# At a season's lag, the mean difference between values must fall by more than this fraction.
_MIN_DIP = 0.05
_MIN_STANDARD_ERRORS = 2


def default_seasons(panel: Panel) -> list[int]:
    """Return the season lengths in steps, shortest first.

    For timestamps the seasons come from the calendar. For integer times up to two are detected from
    the values.
    """
    if isinstance(panel.time_grid.freq, int):
        return _find_seasons(panel)
    return [n for n in panel.time_grid.seasons() if 1.5 * n <= _longest(panel)]


def default_context(panel: Panel, horizon: int, seasons: list[int]) -> int:
    """Return the default number of past steps that a forecast reads.

    The context covers several horizons, several of the shortest season and two to six of the
    longest. It is capped at the longest series' length, but always covers the shortest season.
    """
    shortest, longest = (seasons[0], seasons[-1]) if seasons else (1, 1)
    several = min(max(7 * horizon, 8 * shortest, _MIN_CONTEXT), _AMPLE_CONTEXT)
    long_cycles = min(max(_LONG_CONTEXT // longest, 2), _LONG_CYCLES) if longest > shortest else 2
    return max(min(max(several, 2 * horizon, long_cycles * longest), _longest(panel)), shortest)


def _longest(panel: Panel) -> int:
    """Return the number of steps in the longest series."""
    return int((panel.stops - panel.starts).max())


def _find_seasons(panel: Panel) -> list[int]:
    """Return the season that the values show, if any, and then any longer one.

    A lag is a season if values that far apart differ much less than values that are 0.5 or 1.5
    times as far apart.
    """
    every = -(-len(panel.starts) // _MAX_SERIES)
    starts, stops = panel.starts[::every, None], panel.stops[::every, None]
    length = min(int((stops - starts).max()), _MAX_STEPS)
    if (longest := min(int(0.4 * length), _LONGEST_SEASON)) < 2:
        return []
    slots = stops + torch.arange(-length, 0, device="cpu")
    values = panel.values[slots.clamp_min(0)].where(slots >= starts, torch.nan)
    # Remove each series' trend and scale, so that all series have the same influence.
    values = values - values.diff().nanmean(1, keepdim=True) * (slots - stops)
    values = values / values.diff().abs().nanmean(1, keepdim=True)
    distances = torch.stack(
        [
            (values[:, n:] - values[:, : length - n]).abs().nanmean()
            for n in range(longest * 3 // 2 + 1)
        ]
    )
    chance = _MIN_STANDARD_ERRORS / float(values.isfinite().sum().clamp_min(1).sqrt())
    if not (season := _first_dip(distances, max(_MIN_DIP, chance))):
        return []
    n_cycles = _first_dip(distances[::season], 2 * max(_MIN_DIP, chance))
    return [season, season * n_cycles] if n_cycles else [season]


def _first_dip(distances: Tensor, least_dip: float) -> int | None:
    """Return the lag of the first deep dip in the `distances` `[lags]`, if there is one."""
    if (longest := (2 * len(distances) - 1) // 3) < 2:
        return None
    lags = torch.arange(2, longest + 1, device="cpu")
    around = (distances[lags // 2] * distances[lags + lags // 2]).sqrt()
    dips = (1 - distances[lags] / around).nan_to_num(0, 0, 0)
    if not dips.max() > least_dip:
        return None
    # Odd multiples of the season dip as deeply as the season itself, so take the first deep dip.
    first = lags[dips >= 0.7 * dips.max()][0]
    return int(lags[dips.where(lags < 1.5 * first, 0).argmax()])
