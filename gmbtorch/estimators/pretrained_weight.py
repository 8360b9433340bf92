"""Decide how far forecasts lean on a pretrained model, from windows that the members never saw."""

from typing import cast

import torch
from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.rows import subsample
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.rows import WindowRows
from gmbtorch.data.splits import Splitter
from gmbtorch.distributions.scaled import Scaling
from gmbtorch.distributions.scores import pinball_loss
from gmbtorch.maths.outliers import winsorise
from gmbtorch.model.blending import DECILES, Blend, pretrained_context, pretrained_deciles
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.predictor import Predictor
from gmbtorch.pretrained import QuantileForecaster
from gmbtorch.targets import Steps
from gmbtorch.utils.modules import State

_WEIGHTS = 0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98
# A pretrained model's time goes with the values that it reads.
_AFFORDABLE_VALUES, _MIN_WINDOWS, _MAX_WINDOWS = 2**17, 96, 512
_PRIOR_SPREAD = 0.25
# With fewer values than these, the prior favours the pretrained model, and then grows sure of it.
_FEW_VALUES, _HARDLY_ANY_VALUES = 200, 30
# However many series a fold has, they share its few dates, and the next dates may be different.
_MAX_EVIDENCE = 40
_VALUES_PER_ERROR = 2  # Neighbouring steps err together.
_MAX_WILD_SHARE = 0.02


def affordable_windows(panel: Panel) -> int:
    """Return how many of the panel's windows a pretrained model forecasts within about a minute."""
    return min(max(_AFFORDABLE_VALUES // pretrained_context(panel), _MIN_WINDOWS), _MAX_WINDOWS)


def fit_pretrained_weight(
    forecaster: QuantileForecaster, rows: WindowRows, booster: Booster, ensemble: BoostedEnsemble
) -> State:
    """Return the posterior mean of the weight.

    The prior is an even blend, or the pretrained model alone where there is little to learn from.
    """
    panel, weights = rows.panel, rows.panel.values.new_tensor(_WEIGHTS)
    n_values = int((~panel.values.isnan()).sum())
    expected = 0.5 + 0.5 * _FEW_VALUES / (_FEW_VALUES + n_values)
    spread = _PRIOR_SPREAD * n_values / (_HARDLY_ANY_VALUES + n_values)
    log_posterior = -(weights - expected).abs() / spread
    if len(origins := subsample(_held_out_origins(booster), affordable_windows(panel), seed=0)):
        losses = _blend_losses(forecaster, rows, origins, ensemble)
        slots = rows.windowing.ahead(origins).unique()
        n_independent = float((panel.weights_at(slots) > 0).sum()) / _VALUES_PER_ERROR
        evidence = 1 / (1 / n_independent + 1 / _MAX_EVIDENCE)
        log_posterior = log_posterior - evidence * losses.clamp_min(1e-12).log()
    return {"pretrained_weight": booster.worker.first(log_posterior.softmax(0) @ weights)}


def _held_out_origins(booster: Booster) -> Tensor:
    """Return the origins of the validation windows, or else of the members' fold, if any."""
    train, config = booster.train, booster.config
    if booster.val:
        return booster.val.ids
    if all(member.group is None for member in booster.members):
        return train.ids[:0]
    return train.ids[Splitter(config.random_state).fold(train, 0, config.holdout).inputs]


def _blend_losses(
    forecaster: QuantileForecaster, rows: WindowRows, origins: Tensor, ensemble: BoostedEnsemble
) -> Tensor:
    """Return the mean pinball loss of the windows under each of the `_WEIGHTS`."""
    panel, windowing, predictor = rows.panel, rows.windowing, Predictor(ensemble)
    target, chunks = cast(Steps, ensemble.target), list(windowing.chunks(panel, origins))
    points = predictor.points(chunks)
    scaling = Scaling.cat([cast(Scaling, chunk.scaling) for chunk in chunks])
    deciles = pretrained_deciles(forecaster, windowing, panel, origins, predictor.device)
    slots = windowing.ahead(origins)
    truth, row_weights = windowing.uncensored(panel).values[slots], panel.weights_at(slots)

    def loss(weight: float) -> Tensor:
        forecast = target.distribution(*Blend(deciles, weight).apply(target, points, scaling))
        losses = pinball_loss(forecast.quantiles(DECILES), DECILES, truth) / scaling.scale
        return winsorise((losses * row_weights).nansum(1), _MAX_WILD_SHARE).mean()

    return torch.stack([loss(weight) for weight in _WEIGHTS])
