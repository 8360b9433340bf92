"""Write a saved model's forecasts: for the rows of a table in their order, or for series."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jsonargparse import Namespace

from gmbtorch.commands.console import brief_errors, console
from gmbtorch.commands.marks import read_exposure
from gmbtorch.commands.saved import model_parser, output_paths, parse_with_model, read_for
from gmbtorch.commands.tables import require_columns, write_table
from gmbtorch.commands.typed_files import INDEX_COLUMNS
from gmbtorch.data.table.names import match_names
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.table import GeoMedEstimator, encoded
from gmbtorch.utils.files import atomic_write, is_stream


@brief_errors
def main(argv: Sequence[str] | None = None) -> None:
    parser = model_parser("predict", __doc__)
    parser.add_argument("--out", type=str, required=True, help="The CSV file to write.")
    parser.add_argument(
        "--quantiles",
        type=float,
        nargs="+",
        default=[0.05, 0.5, 0.95],
        help="For outcomes and series.",
    )
    parser.add_argument(
        "--keep", type=str, nargs="+", default=[], help="Columns, such as ids, to copy over."
    )
    parser.add_argument(
        "--explain",
        type=str,
        nargs="?",
        const="",
        metavar="WHAT",
        help="For tables: add each column's part in the mean, or in this quantile or class.",
    )
    parser.add_argument(
        "--future", type=str, help="For series: a file of future covariates, and of any new series."
    )
    parser.add_argument(
        "--by",
        type=str,
        nargs="*",
        metavar="COLUMN",
        help="For series: write the totals by these columns, or with none the total of everything.",
    )
    parser.add_argument(
        "--over_horizon", action="store_true", help="For series: add up the steps of the horizon."
    )
    parser.add_argument(
        "--conformalize",
        action="store_true",
        help="For series: first correct the quantiles, on the history that came after training.",
    )
    parser.add_argument(
        "--plot",
        type=str,
        help="A PNG, SVG or PDF file, for the first series or the first row's explanation.",
    )
    series_only = ["future", "by", "over_horizon", "conformalize"]
    options, model = parse_with_model(parser, argv, series_only, table_only=["explain"])
    out, plot = output_paths(options, "out", "plot")
    if out is None:
        raise ValueError("--out must name a file")
    if out.suffix.lower() in (".xlsx", ".parquet", ".tsv"):
        raise ValueError(f"forecasts are written as CSV, so --out cannot be {out.suffix}")

    if isinstance(model, GeoMedForecaster):
        n_rows = write_table(_forecast_series(model, options, plot), out)
    else:
        n_rows = write_table(_forecast_table(model, options, plot), out)
    if not is_stream(out):  # It may be the standard output.
        console.print(f"Wrote {n_rows} forecasts to {out}", soft_wrap=True)


def _forecast_table(
    model: GeoMedEstimator, options: Namespace, plot: Path | None
) -> Iterator[pd.DataFrame]:
    """Yield the forecasts a chunk at a time, so that the file may be larger than memory."""
    if plot and options.explain is None:
        raise ValueError("--plot is for series, or for a table with --explain")
    named = hasattr(model, "feature_names_in_")
    for table in read_for(model, options.data, options, whole=False):
        keep = match_names(options.keep, table.columns.tolist())
        require_columns(table, keep, options.data)
        exposure = None
        if options.exposure:
            exposure = read_exposure(table, options.exposure, options.data)
        others = [*keep, options.exposure, *table.attrs.get(INDEX_COLUMNS, [])]
        features = table if named else table.drop(columns=others, errors="ignore")
        kept = table[keep].set_axis(options.keep, axis=1).reset_index(drop=True)
        parts = [
            model.ensemble_.target.tabulate(forecast, model.target_names_, options.quantiles)
            for forecast in model.predictor_.forecasts(encoded(model, features, exposure))
        ]
        columns = [kept, pd.concat(parts, ignore_index=True)]
        if options.explain is not None:
            columns.append(_explain(model, features, exposure, options.explain, plot))
            plot = None  # It shows the file's first row.
        yield pd.concat(columns, axis=1)


def _explain(
    model: GeoMedEstimator, features: pd.DataFrame, exposure: Any, what: str, plot: Path | None
) -> pd.DataFrame:
    """Return the baseline and the columns' parts. `what` is a level, a class, or "" by default."""
    from gmbtorch.evaluation.inspection import explain

    features = features.reset_index(drop=True)
    if not model.ensemble_.target.is_ordered:
        parts = explain(model, features, output=what or None)
    elif what in ("", "mean"):
        parts = explain(model, features, exposure=exposure)
    elif re.fullmatch(r"q?0?\.\d+", what):
        parts = explain(model, features, float(what.removeprefix("q")), exposure=exposure)
    else:
        raise ValueError(f"--explain takes mean, or a level such as 0.95, got {what!r}")
    if plot:
        from gmbtorch.plots import waterfall  # A slow import.

        with atomic_write(plot) as scratch:
            waterfall(parts, features).savefig(scratch)
    table = parts.add_prefix("part_")
    table.insert(0, "baseline", parts.attrs["baseline"])
    return table


def _forecast_series(
    model: GeoMedForecaster, options: Namespace, plot: Path | None
) -> pd.DataFrame:
    if set(options.keep) - {model.id_column, model.encoder_.roles.time}:
        raise ValueError("--keep is for tables: forecasts of series have their id and time")
    n_steps = options.horizon or model.horizon
    if options.over_horizon and n_steps < model.horizon:
        raise ValueError(f"--over_horizon adds up all {model.horizon} steps: leave out --horizon")
    (history,) = read_for(model, options.data, options)
    (future,) = read_for(model, options.future, options) if options.future else [None]
    if options.conformalize:
        model.conformalize(history)
    by = [model.id_column] if model.id_column in history.columns else []
    if options.by is None and not options.over_horizon:
        forecasts = model.predict(history, options.quantiles, future)
    else:
        by = by if options.by is None else options.by
        forecasts = model.predict_totals(
            history, by, options.quantiles, future, over_horizon=options.over_horizon
        )
    if plot:
        from gmbtorch.plots import fan_chart  # A slow import.

        with atomic_write(plot) as scratch:
            fan_chart(model, history, future).savefig(scratch)
    if n_steps == model.horizon:  # The totals of series that end unevenly have more times.
        return forecasts
    return forecasts.groupby(by, dropna=False).head(n_steps) if by else forecasts.head(n_steps)


if __name__ == "__main__":
    main()
