"""What is particular to fitting series: their windows as a task."""

from dataclasses import replace
from functools import partial
from typing import Any

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.rows import WindowRows
from gmbtorch.data.series.windows import Windowing
from gmbtorch.estimators.defaults import for_series
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.pretrained_weight import fit_pretrained_weight
from gmbtorch.estimators.series_balance import fit_window_corrections
from gmbtorch.estimators.series_dependence import fit_copula
from gmbtorch.estimators.task import Task
from gmbtorch.estimators.trials import Pilots
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.pretrained.forecasters import QuantileForecaster, describe
from gmbtorch.targets import Steps
from gmbtorch.utils.modules import State
from gmbtorch.utils.serialisation import digest

_SAMPLED_ROWS = 50_000
_CHECKED_WINDOWS = 2000


def series_task(
    panel: Panel,
    windowing: Windowing,
    n_bins: int,
    seed: int,
    pretrained: QuantileForecaster | None,
) -> Task:
    """Return the task of forecasting the panel's windows."""
    rows = WindowRows.of(panel, windowing, seed)
    sample = rows.take(rows.numbers(_SAMPLED_ROWS // rows.per_input))
    sample = replace(sample, panel=windowing.uncensored(panel))  # The bins must reach past bounds.
    target = Steps.from_values(sample.y[sample.weights > 0], windowing.horizon, n_bins)
    settings: list[Any] = [n_bins, windowing.config()]
    if pretrained:  # Its weights count, and not where they are kept.
        settings.append(describe(pretrained).get("sha256", describe(pretrained)["name"]))
    fingerprint = digest(settings, panel.tensors.values())

    def choose_options(options: EstimatorOptions, _: Pilots) -> EstimatorOptions:
        is_idle = (windowing.past(panel, rows.ids[rows.numbers(_CHECKED_WINDOWS)]) == 0).all(1)
        return for_series(options, windowing, len(rows), float(is_idle.double().mean()))

    def fit_held_out(booster: Booster, ensemble: BoostedEnsemble) -> State:
        weight = fit_pretrained_weight(pretrained, rows, booster, ensemble) if pretrained else {}
        return fit_copula(rows, booster, ensemble) | weight

    fit_adjustments = partial(fit_window_corrections, rows)
    return Task(target, rows, None, fingerprint, choose_options, fit_adjustments, fit_held_out)
