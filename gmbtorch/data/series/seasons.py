"""The seasons of series, and how much of their past to read."""

import torch

from gmbtorch.data.series.panel import Panel

_MIN_CONTEXT, _AMPLE_CONTEXT = 32, 512
_MAX_SERIES = 128
_MAX_STEPS = 2048
_LONGEST_SEASON = 400
_MIN_DIP = 0.05
_MIN_STANDARD_ERRORS = 2


def default_seasons(panel: Panel) -> list[int]:
    """In steps, shortest first: from the calendar, or for integer times from the values."""
    if isinstance(panel.time_grid.freq, int):
        return _find_season(panel)
    return [n for n in panel.time_grid.seasons() if 1.5 * n <= _longest(panel)]


def default_context(panel: Panel, horizon: int, seasons: list[int]) -> int:
    """Several horizons and short seasons, and two long ones; but no more than the series have."""
    shortest, longest = (seasons[0], seasons[-1]) if seasons else (1, 1)
    several = min(max(7 * horizon, 8 * shortest, _MIN_CONTEXT), _AMPLE_CONTEXT)
    return max(min(max(several, 2 * horizon, 2 * longest), _longest(panel)), shortest)


def _longest(panel: Panel) -> int:
    return int((panel.stops - panel.starts).max())


def _find_season(panel: Panel) -> list[int]:
    """The lag at which values differ far less than at half a lag more or less, if there is one."""
    every = -(-len(panel.starts) // _MAX_SERIES)
    starts, stops = panel.starts[::every, None], panel.stops[::every, None]
    length = min(int((stops - starts).max()), _MAX_STEPS)
    if (longest := min(int(0.4 * length), _LONGEST_SEASON)) < 2:
        return []
    slots = stops + torch.arange(-length, 0, device="cpu")
    values = panel.values[slots.clamp_min(0)].where(slots >= starts, torch.nan)
    # Without its trend and its scale, so that each series counts alike.
    values = values - values.diff().nanmean(1, keepdim=True) * (slots - stops)
    values = values / values.diff().abs().nanmean(1, keepdim=True)
    distances = torch.stack(
        [
            (values[:, n:] - values[:, : length - n]).abs().nanmean()
            for n in range(longest * 3 // 2 + 1)
        ]
    )
    lags = torch.arange(2, longest + 1, device="cpu")
    around = (distances[lags // 2] * distances[lags + lags // 2]).sqrt()
    dips = (1 - distances[lags] / around).nan_to_num(0, 0, 0)
    chance = _MIN_STANDARD_ERRORS / values.isfinite().sum().sqrt()
    if not dips.max() > max(_MIN_DIP, float(chance)):
        return []
    # Odd multiples of the season dip as deep as it does.
    first = lags[dips >= 0.7 * dips.max()][0]
    return [int(lags[dips.where(lags < 1.5 * first, 0).argmax()])]
