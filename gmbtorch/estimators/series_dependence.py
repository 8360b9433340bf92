"""Measure how a forecaster's errors depend on each other, for the copula of its sample paths."""

import torch
from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.rows import WindowRows
from gmbtorch.data.splits import Splitter
from gmbtorch.distributions.dependence import (
    Dependence,
    NormalScores,
    fit_correlation,
    fit_dependence,
    normal_scores,
)
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.utils.modules import State

_SAMPLED_ROWS = 50_000
_AFFORDABLE_ROWS, _MIN_ORIGINS, _MAX_ORIGINS = 300_000, 16, 256


def fit_copula(rows: WindowRows, booster: Booster, ensemble: BoostedEnsemble) -> State:
    """Return the tensors of the `Dependence`, from all the series' errors on the same recent dates.

    The fold shows how strongly errors depend on each other. It has too few dates to show which
    series move together, so the training rows serve too.
    """
    panel, correlation = rows.panel, _step_correlation(booster, ensemble)
    ages, stride = _recent_ages(panel, rows.windowing.horizon)
    origins = (panel.starts + panel.ages(panel.starts))[:, None] - ages
    is_usable = (origins > panel.starts[:, None]) & (origins < panel.stops[:, None])
    n_known = panel.count_known(origins[is_usable], -rows.windowing.context)
    # At the start of the data all the series are young at once, and err alike for that reason.
    is_usable[is_usable.clone()] = (n_known > 0) & (2 * n_known >= n_known.median())
    if not is_usable.any():
        return Dependence.between_steps(correlation, len(panel.starts))._asdict()

    scores = panel.values.new_full([*origins.shape, len(correlation), 2], torch.nan)
    windows = WindowRows.at(panel, rows.windowing, origins[is_usable])
    scores[is_usable] = _score(windows, booster, ensemble)
    fold = Splitter(booster.config.random_state).fold(booster.train, 0, booster.config.holdout)
    oldest_held_out = panel.ages(booster.train.ids[fold.inputs]).max() if len(fold.inputs) else 0
    n_held_out = int((ages <= oldest_held_out).sum())
    return fit_dependence(
        correlation, NormalScores(*scores.unbind(-1)), stride, n_held_out
    )._asdict()


def _step_correlation(booster: Booster, ensemble: BoostedEnsemble) -> Tensor:
    """Return the correlation `[horizon, horizon]` of the out-of-fold errors at different steps."""
    train, horizon, predictions = booster.train, booster.train.per_input, booster.out_of_fold()
    if predictions is None or not predictions.weights.view(-1, horizon).any(0).all():
        # Not every step was held out, as in short series. The training rows have to do.
        predictions = booster.predict(ensemble, train.numbers(_SAMPLED_ROWS // horizon))
    points, y, weights = (tensor.cpu() for tensor in predictions)
    scores = normal_scores(points, ensemble.target.complete(points, y))
    scores = scores.where(weights[:, None] > 0, torch.nan).view(-1, horizon, 2)
    return fit_correlation(NormalScores(*scores.unbind(-1)))


def _recent_ages(panel: Panel, horizon: int) -> tuple[Tensor, int]:
    """Return the origins to score, as steps before the end of the data, and the stride of those."""
    longest, affordable = int(panel.ages(panel.starts).max()), _AFFORDABLE_ROWS // horizon
    n_origins = min(max(affordable // len(panel.starts), _MIN_ORIGINS), _MAX_ORIGINS)
    stride = min(max(longest // n_origins, 1), horizon)
    return torch.arange(stride, max(longest, stride), stride, device="cpu")[:n_origins], stride


def _score(windows: WindowRows, booster: Booster, ensemble: BoostedEnsemble) -> Tensor:
    """Return the windows' `normal_scores` `[windows, horizon, 2]`."""

    def score(x: Tensor, y: Tensor) -> Tensor:
        points = ensemble(x)
        return normal_scores(points, ensemble.target.complete(points, y))

    scores = booster.worker.map(score, windows).where(windows.weights[:, None] > 0, torch.nan)
    return scores.view(len(windows), -1, 2)
