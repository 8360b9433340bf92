"""Assess a model on rows with known targets: its scores, and the sections of its report."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gmbtorch import plots
from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.table import (
    GeoMedEstimator,
    adjusted_points,
    encoded,
    outcome_frame,
    read_sample,
)
from gmbtorch.evaluation.inspection import partial_dependence, permutation_importance, row_scores
from gmbtorch.evaluation.scores import held_out_scores
from gmbtorch.evaluation.verdict import Verdict, judge, outcome_faults, rate_faults
from gmbtorch.plots.outcomes import actual_by_decile, quantile_calibration

_HARDEST_ROWS, _SHOWN_COLUMNS = 10, 6
_DRAWN_ROWS, _DRAWN_COLUMNS = 100, 3
_ON_THE_DIAGONAL = "The nearer the points are to the diagonal, the better."
_IN_THE_BAND = "If the forecasts are right, the points lie in the grey band. Ties are randomised."
_BY_DECILE = "From the smallest forecasts to the largest. Bars show two standard errors."
_IMPORTANCE = "Bars show two standard errors. Columns that say the same thing hide each other."
_DEPENDENCE = "The average forecast, if every row had this value in a column that matters most."


class Section(NamedTuple):
    heading: str
    text: str
    content: Figure | pd.DataFrame | None = None


class Assessment(NamedTuple):
    """A model's results on rows with known targets.

    Attributes:
        n_rows: How many rows were scored.
        scores: A row for each score, and a column for the model and for a baseline.
        verdict: What those scores say, in plain words.
        sections: Computes the plots and tables of a report.
        origin: Which rows those are, if a command chose them.
        details: Further tables that have a row for each score, by their names.
    """

    n_rows: int
    scores: pd.DataFrame
    verdict: Verdict
    sections: Callable[[], Iterator[Section]]
    origin: str = ""
    details: Mapping[str, pd.DataFrame] = {}


def assess_table(
    model: GeoMedEstimator,
    X: Any,
    y: Any,
    baseline: Sample | None = None,
    sample_weight: Any = None,
    *,
    exposure: Any = None,
    censored: Any = None,
) -> Assessment:
    """Score a model for tables, beside the unconditional distribution of `y`.

    Args:
        model: A fitted estimator.
        X: The features of rows that it was not trained on.
        y: Their targets.
        baseline: Other rows to take the unconditional distribution from.
        sample_weight: `[n]`, which weights every score.
        exposure: `[n]`, if the model was fitted with one.
        censored: `[n]`, true where the outcome is at least `y`.
    """
    rows = read_sample(model, X, y, sample_weight, censored=censored, exposure=exposure)
    outcomes = outcome_frame(model, rows) if model.predictor_.target.is_ordered else None

    def sections() -> Iterator[Section]:
        X, y, weights, *_ = rows
        if outcomes is None:
            yield Section("Calibration", _ON_THE_DIAGONAL, plots.calibration(model, X, y, weights))
        else:
            yield from outcome_sections(outcomes)
        examples = plots.examples(model, X, y, **rows.extras)
        yield Section("Example forecasts", "Rows chosen at random.", examples)
        rises = permutation_importance(model, X, y, sample_weight=weights, **rows.extras)
        text = "The worst scores, with the columns that matter most. Rows are counted from 0."
        yield Section("Hardest rows", text, _hardest(model, rows, rises.index[:_SHOWN_COLUMNS]))
        yield importance_section(rises)
        yield from _dependence_sections(model, rows, rises.index[rises > 0])

    scores, losses = held_out_scores(model, baseline or rows, rows)
    faults = _class_faults(model, rows) if outcomes is None else outcome_faults(outcomes)
    verdict = judge(losses, scores.index[0], "a forecast that ignores the features", faults)
    return Assessment(len(rows.y), scores, verdict, sections)


def importance_section(rises: pd.Series) -> Section:
    return Section("Permutation importance", _IMPORTANCE, plots.importance(rises))


def outcome_sections(outcomes: pd.DataFrame) -> Iterator[Section]:
    yield Section("Calibration", _IN_THE_BAND, quantile_calibration(outcomes))
    yield Section("Actual against predicted", _BY_DECILE, actual_by_decile(outcomes))


def _dependence_sections(
    model: GeoMedEstimator, rows: Sample, columns: pd.Index
) -> Iterator[Section]:
    """Yield a plot of how the forecasts change with the first of the `columns`, if there is any."""
    rows = rows.take(np.random.default_rng(0).permutation(len(rows.y))[:_DRAWN_ROWS])
    X, exposure = rows.X, rows.exposure
    is_unknown = pd.DataFrame(
        model.encoder_.encode(X).is_unknown, columns=[*model.encoder_.columns]
    )
    names = [name for name in columns if not is_unknown[name].all()][:_DRAWN_COLUMNS]
    # Where most outcomes are zero, the bands would only dwarf the mean.
    levels = [] if model.ensemble_.target.is_mostly_one_value else [0.1, 0.9]
    if curves := [partial_dependence(model, X, name, levels, exposure=exposure) for name in names]:
        yield Section("Partial dependence", _DEPENDENCE, plots.partial_dependence(*curves))


def _class_faults(model: GeoMedEstimator, rows: Sample) -> list[str]:
    target = model.predictor_.target
    if not target.is_one_hot or model.config_.geometry == "vote":
        return []
    pair = adjusted_points(model, rows.X), target.encode(target.read(rows.y))
    names = target.column_names(model.target_names_)
    stated, truth = (pd.DataFrame(points.numpy(), columns=names) for points in pair)
    return rate_faults(stated, truth, rows.weights)


def _hardest(model: GeoMedEstimator, rows: Sample, columns: pd.Index) -> pd.DataFrame:
    scores = row_scores(model, rows.X, rows.y, **rows.extras)
    scores = scores.reset_index(drop=True).nlargest(_HARDEST_ROWS)
    X, y, *_ = hardest = rows.take(scores.index)
    parts = [scores.to_frame(f"score ({scores.name})"), y.iloc[:, :_SHOWN_COLUMNS]]
    if hardest.censored is not None:
        parts.append(pd.DataFrame({"censored": hardest.censored}))
    if model.predictor_.target.is_ordered:
        forecast = model.predictor_.forecast(encoded(model, X, hardest.exposure))
        parts.append(pd.DataFrame({"forecast": forecast.mean.numpy()}))
    elif y.shape[1] == 1:
        parts.append(pd.DataFrame({"forecast": model.predict(X).ravel()}))
    parts = [part.set_axis(X.index.to_flat_index()) for part in [*parts, X[columns]]]
    return pd.concat(parts, axis=1).rename_axis("row")
