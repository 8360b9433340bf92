"""Assess a model on rows with known targets: its scores, and the sections of its report."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from gmbtorch import plots
from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.backtest import Backtest
from gmbtorch.estimators.table import GeoMedEstimator, read_sample
from gmbtorch.evaluation.inspection import covariate_importance, permutation_importance, row_scores
from gmbtorch.evaluation.scores import held_out_scores

_HARDEST_ROWS, _SHOWN_COLUMNS = 10, 6
_ON_THE_DIAGONAL = "The nearer the points are to the diagonal, the better."
_IMPORTANCE = "Columns that say the same thing hide each other here."


class Section(NamedTuple):
    heading: str
    text: str
    content: Figure | pd.DataFrame | None = None


class Assessment(NamedTuple):
    """A model's results on rows with known targets.

    Attributes:
        n_rows: How many rows were scored.
        scores: A row for each score, and a column for the model and for a baseline.
        sections: Computes the plots and tables of a report.
    """

    n_rows: int
    scores: pd.DataFrame
    sections: Callable[[], Iterator[Section]]


def assess_table(
    model: GeoMedEstimator, X: Any, y: Any, baseline: Sample | None = None
) -> Assessment:
    """Score a model for tables, beside the unconditional distribution of `y`.

    Args:
        model: A fitted estimator.
        X: The features of rows that it was not trained on.
        y: Their targets.
        baseline: Other rows to take the unconditional distribution from.
    """
    rows = read_sample(model, X, y)

    def sections() -> Iterator[Section]:
        X, y = rows.X, rows.y
        yield Section("Calibration", _ON_THE_DIAGONAL, plots.calibration(model, X, y))
        yield Section("Example forecasts", "Rows chosen at random.", plots.examples(model, X, y))
        rises = permutation_importance(model, X, y)
        text = "The worst scores, with the columns that matter most. Rows are counted from 0."
        yield Section("Hardest rows", text, _hardest(model, rows, rises.index[:_SHOWN_COLUMNS]))
        yield Section("Permutation importance", _IMPORTANCE, plots.importance(rises))

    return Assessment(len(rows.y), held_out_scores(model, baseline or rows, rows), sections)


def assess_series(backtest: Backtest, table: pd.DataFrame, n_windows: int) -> Assessment:
    """Assess a forecaster by its `backtest` of the last `n_windows` of the long frame `table`."""

    def sections() -> Iterator[Section]:
        model, forecasts = backtest.model, backtest.forecasts
        roles = model.encoder_.roles
        yield Section("By step", "The same scores, by steps ahead.", flat_by_step(backtest))
        yield Section("Calibration", _ON_THE_DIAGONAL, plots.backtest_calibration(backtest))
        yield Section("Example forecasts", "The last window.", _last_window(backtest, table))
        errors = (forecasts[roles.target] - forecasts["q0.5"]).abs().nlargest(_HARDEST_ROWS)
        hardest = forecasts.loc[errors.index].set_index(roles.keys_in(forecasts))
        shown = ["ahead", roles.target, "q0.1", "q0.5", "q0.9"]
        yield Section("Hardest rows", "The median's largest errors.", hardest[shown])
        if len(rises := covariate_importance(model, table, n_windows)):
            yield Section("Permutation importance", _IMPORTANCE, plots.importance(rises))

    return Assessment(backtest.n_values, backtest.scores, sections)


def flat_by_step(backtest: Backtest) -> pd.DataFrame:
    """Return the scores by step, with one level of column names."""
    by_step = backtest.by_step
    return by_step.set_axis(by_step.columns.map(": ".join), axis=1)


def _hardest(model: GeoMedEstimator, rows: Sample, columns: pd.Index) -> pd.DataFrame:
    scores = row_scores(model, rows.X, rows.y).reset_index(drop=True).nlargest(_HARDEST_ROWS)
    X, y, _ = rows.take(scores.index)
    parts = [scores.to_frame(f"score ({scores.name})"), y.iloc[:, :_SHOWN_COLUMNS]]
    if y.shape[1] == 1:
        parts.append(pd.DataFrame({"forecast": model.predict(X).ravel()}))
    parts = [part.set_axis(X.index.to_flat_index()) for part in [*parts, X[columns]]]
    return pd.concat(parts, axis=1).rename_axis("row")


def _last_window(backtest: Backtest, table: pd.DataFrame) -> Figure:
    model, forecasts = backtest.model, backtest.forecasts
    roles = model.encoder_.roles
    frame, keys = model.encoder_.read(table, model.absent).frame(roles), roles.keys_in(forecasts)
    # A backtest allows rows to be absent at a cutoff or after it, but predict needs them.
    starts = forecasts.assign(**{roles.time: forecasts["cutoff"]})
    frame = frame.merge(pd.concat([forecasts, starts])[keys].drop_duplicates(), "outer", on=keys)
    future = frame.assign(**frame[roles.future].ffill().bfill()) if roles.future else None
    cutoffs = forecasts["cutoff"].max()
    if roles.id in keys:
        by_series = forecasts.groupby(roles.id, observed=True)["cutoff"].max()
        cutoffs = by_series.reindex(frame[roles.id]).array
    return plots.fan_chart(model, frame[frame[roles.time] <= cutoffs], future, truth=frame)
