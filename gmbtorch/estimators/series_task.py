"""What is particular to fitting series: their windows as a task, and the steps' correlation."""

from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.rows import WindowRows
from gmbtorch.data.series.windows import Windowing
from gmbtorch.distributions.copula import fit_correlation
from gmbtorch.estimators.defaults import for_series
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.task import Task
from gmbtorch.estimators.tuning import Pilots
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.targets import Steps
from gmbtorch.utils.modules import State
from gmbtorch.utils.serialisation import digest

_SAMPLED_ROWS = 50_000


def series_task(panel: Panel, windowing: Windowing, n_bins: int, seed: int) -> Task:
    """Return the task of forecasting the panel's windows."""
    rows = WindowRows.of(panel, windowing, seed)
    sample = rows.take(rows.numbers(_SAMPLED_ROWS // rows.per_input))
    target = Steps.from_values(sample.y[sample.weights > 0], windowing.horizon, n_bins)
    tensors = (t for name, t in vars(panel).items() if isinstance(t, Tensor) and name[0] != "_")
    fingerprint = digest([n_bins, windowing.config()], tensors)

    def choose_options(options: EstimatorOptions, _: Pilots) -> EstimatorOptions:
        return for_series(options, windowing, len(rows))

    return Task(target, rows, None, fingerprint, choose_options, _fit_step_correlation)


def _fit_step_correlation(booster: Booster, ensemble: BoostedEnsemble) -> State:
    """Return the correlation `[horizon, horizon]` of the out-of-fold errors at different steps."""
    train, horizon, predictions = booster.train, booster.train.per_input, booster.out_of_fold()
    if predictions is None or not predictions.weights.view(-1, horizon).any(0).all():
        # Not every step was held out, as in short series. The training rows have to do.
        predictions = booster.predict(ensemble, train.numbers(_SAMPLED_ROWS // horizon))
    points, y, weights = (tensor.cpu() for tensor in predictions)
    by_row = points, ensemble.target.encode(y), weights > 0
    by_window = (tensor.unflatten(0, (-1, horizon)) for tensor in by_row)
    return {"step_correlation": fit_correlation(*by_window)}
