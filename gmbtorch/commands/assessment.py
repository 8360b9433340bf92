"""A model's results on rows with known targets: its scores, and what its report shows of them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from gmbtorch import plots
from gmbtorch.commands.scores import held_out_scores
from gmbtorch.estimators.backtest import Backtest
from gmbtorch.estimators.inputs import Sample
from gmbtorch.estimators.inspection import covariate_importance, permutation_importance, row_scores
from gmbtorch.estimators.table import GeoMedEstimator

_HARDEST_ROWS, _SHOWN_COLUMNS = 10, 6
_ON_THE_DIAGONAL = "The nearer the points are to the diagonal, the better."
_IMPORTANCE = "Columns that say the same thing hide each other here."


class Section(NamedTuple):
    heading: str
    text: str
    content: Figure | pd.DataFrame | None = None


class Assessment(NamedTuple):
    """`scores` has a row for each score. `sections` are only worked out for a report."""

    n_rows: int
    scores: pd.DataFrame
    sections: Callable[[], Iterator[Section]]


def assess_table(model: GeoMedEstimator, baseline: Sample, rows: Sample) -> Assessment:
    """Beside the unconditional distribution of the `baseline` rows."""

    def sections() -> Iterator[Section]:
        X, y = rows.X, rows.y
        yield Section("Calibration", _ON_THE_DIAGONAL, plots.calibration(model, X, y))
        yield Section("Example forecasts", "Rows chosen at random.", plots.examples(model, X, y))
        rises, scores = (
            permutation_importance(model, X, y),
            row_scores(model, X, y).nlargest(_HARDEST_ROWS),
        )
        columns = rises.index[:_SHOWN_COLUMNS]
        hardest, truth = X.loc[scores.index, columns], y.loc[scores.index].iloc[:, :_SHOWN_COLUMNS]
        parts = [scores.rename(f"score ({scores.name})"), truth, hardest]
        if y.shape[1] == 1:
            parts.insert(
                2,
                pd.Series(
                    model.predict(X.loc[scores.index]).ravel(), scores.index, name="forecast"
                ),
            )
        yield Section(
            "Hardest rows",
            "The worst scores, with the columns that matter most. Rows are counted from 0.",
            pd.concat(parts, axis=1).rename_axis("row"),
        )
        yield Section("Permutation importance", _IMPORTANCE, plots.importance(rises))

    return Assessment(len(rows.y), held_out_scores(model, baseline, rows), sections)


def assess_series(backtest: Backtest, table: pd.DataFrame, n_windows: int) -> Assessment:
    """From the `backtest` of the last `n_windows` of the `table`."""

    def sections() -> Iterator[Section]:
        model, forecasts = backtest.model, backtest.forecasts
        layout = model.encoder_.layout
        yield Section("By step", "The same scores, by steps ahead.", flat_by_step(backtest))
        yield Section("Calibration", _ON_THE_DIAGONAL, plots.backtest_calibration(backtest))
        yield Section("Example forecasts", "The last window.", _last_window(backtest, table))
        errors = (forecasts[layout.target] - forecasts["q0.5"]).abs().nlargest(_HARDEST_ROWS)
        keys = [name for name in (layout.id, layout.time) if name in forecasts.columns]
        hardest = forecasts.loc[
            errors.index, ["step", layout.target, "q0.1", "q0.5", "q0.9", *keys]
        ]
        yield Section("Hardest rows", "The median's largest errors.", hardest.set_index(keys))
        if len(rises := covariate_importance(model, table, n_windows)):
            yield Section("Permutation importance", _IMPORTANCE, plots.importance(rises))

    return Assessment(backtest.n_values, backtest.scores, sections)


def flat_by_step(backtest: Backtest) -> pd.DataFrame:
    by_step = backtest.by_step
    return by_step.set_axis(by_step.columns.map(": ".join), axis=1)


def _last_window(backtest: Backtest, table: pd.DataFrame) -> Figure:
    model, forecasts = backtest.model, backtest.forecasts
    layout = model.encoder_.layout
    frame, cutoffs = model.tidy(table).frame(layout), forecasts["cutoff"].max()
    if layout.id in frame.columns:
        by_series = forecasts.groupby(layout.id, observed=True)["cutoff"].max()
        cutoffs = by_series.reindex(frame[layout.id]).array
    history = frame[frame[layout.time] <= cutoffs]
    future = None
    if layout.future:  # The backtest bore with gaps in these, which predict would refuse.
        keys = [name for name in (layout.id, layout.time) if name in frame.columns]
        steps = frame.merge(forecasts[keys], how="outer", on=keys)
        future = steps.assign(**steps[layout.future].ffill().bfill())
    return plots.fan_chart(model, history, future, truth=frame)
