"""Tell a few wild values, such as typing errors, from the ordinary extremes of a heavy tail."""

import math

from torch import Tensor

_TAIL_VALUES = 20  # How many values below a gap say how heavy the tail is.
_MIN_RATIO = 3
# The log spacings of a tail are exponential, so a true one is this many times their mean in about
# one sample of a thousand.
_RARE_SPACING = 7


def fences(values: Tensor, max_share: float = 0.001) -> tuple[float, float]:
    """Return the least and the greatest of `values` `[n]` that are not wild.

    At each end, at most three values or a `max_share` of them are wild: those beyond a gap that is
    far wider than the spacing of the values before it would allow.

    >>> import torch
    >>> fences(torch.tensor([*range(100), 99999.0]))
    (0.0, 99.0)
    """
    ordered, limit = values.sort().values, max(3, int(max_share * len(values)))
    centre = ordered[len(ordered) // 2]
    low = _count_wild((centre - ordered)[ordered < centre], limit)
    high = _count_wild((ordered - centre)[ordered > centre].flip(0), limit)
    return float(ordered[low]), float(ordered[-1 - high])


def winsorise(values: Tensor, max_share: float = 0.001) -> Tensor:
    """Return `values` `[n]` with each wild one moved to the nearest that is not."""
    return values.clamp(*fences(values, max_share))


def _count_wild(distances: Tensor, limit: int) -> int:
    """Return how many of the `distances` from the median, greatest first, are wild."""
    logs = distances[: limit + _TAIL_VALUES + 1].double().log()
    for count in range(min(limit, len(distances) // 3), 0, -1):
        tail = logs[count : count + _TAIL_VALUES + 1]
        heaviness = float((tail[:-1] - tail[-1]).mean())  # Hill's estimator.
        if logs[count - 1] - logs[count] > max(math.log(_MIN_RATIO), _RARE_SPACING * heaviness):
            return count
    return 0
