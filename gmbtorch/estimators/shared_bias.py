"""Correct a bias that many series share, and that each one's own noise hides.

When a whole market grows, each noisy series looks as if it had been lucky, and is forecast to fall
back. Their total shows the growth plainly. Sound forecasts have one-step errors that average zero,
so the latest of those, pooled over the series, serve as a tracking signal.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
from gmbtorch.distributions.dependence import Dependence, normal_scores
from gmbtorch.model.predictor import Predictor
from gmbtorch.targets.base import PROBABILITY_FLOOR

_MIN_SERIES, _MAX_SERIES = 20, 512
_MIN_DATES, _MAX_DATES = 4, 8
_MIN_LASTING_RATIO = 1.5


def has_shared_bias(dependence: Dependence) -> bool:
    """Return whether the series share clearly more of lasting errors than of passing ones.

    They share both alike if a common shock soon passes, or if each series shows it at once. The
    other series then have nothing to add.
    """

    def variance_of_total(loadings: Tensor) -> float:
        return float(loadings.sum(0).square().sum() + (1 - loadings.square().sum(1)).sum())

    lasting, passing = map(variance_of_total, (dependence.lasting_loadings, dependence.loadings))
    return len(dependence.loadings) >= _MIN_SERIES and lasting > _MIN_LASTING_RATIO * passing


def measure_bias(
    predictor: Predictor, windowing: Windowing, panel: Panel, origins: Tensor, trained: Tensor
) -> Tensor | None:
    """Return how far to shift the normal scores `[W, horizon]` of the windows at these `origins`.

    Only values before a window's origin count. `trained` `[W]` is the position of each window's
    series in training, or -1. It picks the series to pool, whatever the order of the frame's rows.
    If there are too few of those, the result is None.
    """
    n_dates = min(max(windowing.season, _MIN_DATES), _MAX_DATES)
    lags, candidates = torch.arange(1, n_dates + 1, device="cpu"), trained[trained >= 0].unique()
    is_pooled = torch.isin(trained, candidates[:: max(-(-len(candidates) // _MAX_SERIES), 1)])
    earlier = origins[is_pooled, None] - lags
    earlier = earlier[earlier > panel.starts[panel.series_at(origins[is_pooled]), None]].unique()
    has_past = panel.count_known(earlier, -windowing.context) > 0
    earlier = earlier[has_past & ~panel.values[earlier].isnan()]
    if len(earlier) < _MIN_SERIES * _MIN_DATES:
        return None

    chunks = earlier.split(windowing.chunk_size)
    scores = torch.cat([_first_scores(predictor, windowing, panel, chunk) for chunk in chunks])
    dates, wanted = panel.ages(earlier), (panel.ages(origins)[:, None] + lags).clamp_min(0)
    counts = dates.bincount(minlength=int(wanted.max()) + 1)
    by_date = dates.bincount(scores, len(counts)) / counts
    recent = by_date.where(counts >= _MIN_SERIES, torch.nan)[wanted]

    # As in James-Stein shrinkage, the more the mean exceeds its standard error, the more is kept.
    mean = recent.mean(1, keepdim=True)
    trust = (1 - recent.var(1, keepdim=True) / n_dates / mean.square()).clamp_min(0)
    # A few dates say less about the steps that lie further ahead than they span.
    fading = (n_dates / torch.arange(1, windowing.horizon + 1, device="cpu")).clamp_max(1)
    return (trust * mean).nan_to_num(0) * fading


def shift_scores(points: Tensor, shifts: Tensor) -> Tensor:
    """Return the bins' probabilities `[n, d]`, with the normal scores raised by `shifts` `[n]`.

    This is the Wang transform. It keeps bounds, whole numbers and point masses as they are.
    """
    masses = points.double() / points.double().sum(-1, keepdim=True)
    scores = torch.special.ndtri(masses.cumsum(-1)[:, :-1].clamp(0, 1)) - shifts[:, None]
    cdf = pad(torch.special.ndtr(scores), (0, 1), value=1)
    return (pad(cdf, (1, 0)).diff() + PROBABILITY_FLOOR).to(points.dtype)


def _first_scores(
    predictor: Predictor, windowing: Windowing, panel: Panel, origins: Tensor
) -> Tensor:
    """Return the normal score `[n]` of each window's first step."""
    (chunk,), horizon = windowing.chunks(panel, origins), windowing.horizon
    assert chunk.scaling
    slots = windowing.ahead(origins)
    is_censored = None if panel.censored is None else panel.censored[slots]
    y = windowing.outcomes(origins, panel.values[slots], chunk.scaling, is_censored)[::horizon]
    points = predictor.points([chunk])[::horizon]
    return normal_scores(points, predictor.target.complete(points, y))[:, 0]
