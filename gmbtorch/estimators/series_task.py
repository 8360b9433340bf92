"""What is particular to fitting series: their windows as a task, and their errors' dependence."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.rows import WindowRows
from gmbtorch.data.series.windows import Windowing
from gmbtorch.data.splits import Splitter
from gmbtorch.distributions.copula import fit_correlation, fit_loadings, normal_scores
from gmbtorch.estimators.defaults import for_series
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.series_balance import fit_window_corrections
from gmbtorch.estimators.task import Task
from gmbtorch.estimators.tuning import Pilots
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.targets import Steps
from gmbtorch.utils.modules import State
from gmbtorch.utils.serialisation import digest

_SAMPLED_ROWS = 50_000
_FACTOR_ROWS, _MIN_FACTOR_ORIGINS, _MAX_FACTOR_ORIGINS = 300_000, 16, 256


def series_task(panel: Panel, windowing: Windowing, n_bins: int, seed: int) -> Task:
    """Return the task of forecasting the panel's windows."""
    rows = WindowRows.of(panel, windowing, seed)
    sample = rows.take(rows.numbers(_SAMPLED_ROWS // rows.per_input))
    sample = replace(sample, panel=windowing.uncensored(panel))  # The bins must reach past bounds.
    target = Steps.from_values(sample.y[sample.weights > 0], windowing.horizon, n_bins)
    fingerprint = digest([n_bins, windowing.config()], panel.tensors.values())

    def choose_options(options: EstimatorOptions, _: Pilots) -> EstimatorOptions:
        return for_series(options, windowing, len(rows))

    adjustments = partial(fit_window_corrections, rows), partial(_fit_copula, rows)
    return Task(target, rows, None, fingerprint, choose_options, *adjustments)


def _fit_copula(rows: WindowRows, booster: Booster, ensemble: BoostedEnsemble) -> State:
    return {
        "step_correlation": _step_correlation(booster, ensemble),
        "series_loadings": _series_loadings(rows.panel, rows.windowing, booster, ensemble),
    }


def _step_correlation(booster: Booster, ensemble: BoostedEnsemble) -> Tensor:
    """Return the correlation `[horizon, horizon]` of the out-of-fold errors at different steps."""
    train, horizon, predictions = booster.train, booster.train.per_input, booster.out_of_fold()
    if predictions is None or not predictions.weights.view(-1, horizon).any(0).all():
        # Not every step was held out, as in short series. The training rows have to do.
        predictions = booster.predict(ensemble, train.numbers(_SAMPLED_ROWS // horizon))
    points, y, weights = (tensor.cpu() for tensor in predictions)
    scores = normal_scores(points, ensemble.target.complete(points, y))
    return fit_correlation(scores.where(weights > 0, torch.nan).view(-1, horizon))


def _series_loadings(
    panel: Panel, windowing: Windowing, booster: Booster, ensemble: BoostedEnsemble
) -> Tensor:
    """Return the loadings `[S, k]`, from the errors of all the series on the same recent dates.

    A fold alone has too few dates for this, so the training rows serve too.
    """
    n_series, horizon, lengths = len(panel.starts), windowing.horizon, panel.ages(panel.starts)
    affordable = max(_FACTOR_ROWS // (n_series * horizon), _MIN_FACTOR_ORIGINS)
    n_origins = min(affordable, _MAX_FACTOR_ORIGINS)
    stride = int((lengths.max() // n_origins).clamp(1, horizon))
    ages = torch.arange(stride, int(lengths.max()), stride, device="cpu")[:n_origins]
    origins = (panel.starts + lengths)[:, None] - ages
    is_usable = (origins > panel.starts[:, None]) & (origins < panel.stops[:, None])
    is_usable[is_usable.clone()] = panel.count_known(origins[is_usable], -windowing.context) > 0
    if n_series == 1 or not is_usable.any():
        return panel.values.new_zeros(n_series, 0)

    rows, target = WindowRows.at(panel, windowing, origins[is_usable]), ensemble.target

    def score(x: Tensor, y: Tensor) -> Tensor:
        return normal_scores(points := ensemble(x), target.complete(points, y))

    found = booster.worker.map(score, rows)
    scores = panel.values.new_full([*origins.shape, horizon], torch.nan)
    scores[is_usable] = found.where(rows.weights > 0, torch.nan).view(-1, horizon)
    fold = Splitter(booster.config.random_state).fold(booster.train, 0, booster.config.holdout)
    first_held_out = (
        int(panel.ages(booster.train.ids[fold.inputs]).max()) if len(fold.inputs) else 0
    )
    return fit_loadings(scores, int((ages <= first_held_out).sum()))
