"""Score a saved model on rows whose targets are known, beside a naive forecast."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from jsonargparse import Namespace

from gmbtorch.commands.console import brief_errors, console, print_results, print_scores
from gmbtorch.commands.jobs import default_test_windows
from gmbtorch.commands.marks import MARKS, read_exposure, read_flags, read_weights
from gmbtorch.commands.recipe import add_backtest_options
from gmbtorch.commands.saved import model_parser, output_paths, parse_with_model, read_for
from gmbtorch.commands.tables import require_columns, write_table
from gmbtorch.data.table.names import match_names
from gmbtorch.estimators.backtest import AllWindowsSeenError, Backtest
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.utils.files import atomic_write

if TYPE_CHECKING:  # It is slow to import, and --help needs none of it.
    from gmbtorch.evaluation.assessment import Assessment

_TEST_WINDOWS, _TEST_SHARE = 14, 0.2


@brief_errors
def main(argv: Sequence[str] | None = None) -> None:
    parser = model_parser("evaluate", __doc__)
    windows = f"For series: the last horizons to score, if unseen. {_TEST_WINDOWS} by default."
    parser.add_argument("--n_windows", type=int, help=windows)
    add_backtest_options(parser)
    parser.add_argument("--by_series", type=str, help="A CSV file to write each series' scores to.")
    parser.add_argument("--weight", type=str, help="The column of weights; by default training's.")
    parser.add_argument(
        "--censored", type=str, help="For tables: the column of flags; by default training's."
    )
    parser.add_argument("--json", type=str, help="A file to write the scores to.")
    parser.add_argument("--report", type=str, help="An HTML file to write a report to.")
    options, model = parse_with_model(
        parser, argv, ["n_windows", "quantiles", "by", "by_series"], table_only=["censored"]
    )
    json_file, report_file, series_file = output_paths(options, "json", "report", "by_series")

    document: dict[str, Any] = {}
    if isinstance(model, GeoMedForecaster):
        results, backtest = _assess_series(model, options, series_file)
        document["by_step"] = {name: _plain(backtest.by_step[name]) for name in results.scores}
    else:
        results = _assess_table(model, options)
    print_results(f"{results.n_rows:,} rows", results)

    if json_file:
        document = {"rows": results.n_rows, "scores": _plain(results.scores), **document}
        document |= {name.replace(" ", "_"): _plain(t) for name, t in results.details.items()}
        document["verdict"] = results.verdict._asdict()
        with atomic_write(json_file) as scratch:
            scratch.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    if report_file:
        from gmbtorch.evaluation.report import write_report

        write_report(report_file, Path(options.data).name, model, results)


def _assess_table(model: GeoMedEstimator, options: Namespace) -> "Assessment":
    from gmbtorch.evaluation.assessment import assess_table

    if model.was_censored_ and options.censored is None:
        raise ValueError("the model needs --censored: a column, or '' if no row is censored")
    targets, source = model.target_names_, options.data
    (table,) = read_for(model, source, options, [] if model.ensemble_.target.is_text else targets)
    require_columns(table, targets, source)
    marks = [options[name] for name in MARKS if options[name] not in model.encoder_.columns]
    return assess_table(
        model,
        table.drop(columns=[*targets, *marks], errors="ignore"),
        table[targets],
        sample_weight=read_weights(table, options.weight, source) if options.weight else None,
        exposure=read_exposure(table, options.exposure, source) if options.exposure else None,
        censored=read_flags(table, options.censored, source) if options.censored else False,
    )


def _assess_series(
    model: GeoMedForecaster, options: Namespace, series_file: Path | None
) -> tuple["Assessment", Backtest]:
    from gmbtorch.evaluation.series_assessment import assess_series, main_scores, model_scores

    (table,) = read_for(model, options.data, options)
    require_columns(table, match_names(options.by or [], table.columns.tolist()), options.data)
    backtest, n_windows = _backtest(model, table, options)
    backtest = backtest.up_to(options.horizon or model.horizon)
    print_scores("By step", main_scores(backtest.by_step))
    if series_file:
        write_table(model_scores(backtest.by_series).reset_index(), series_file)
    return assess_series(backtest, table, n_windows, options.by), backtest


def _backtest(
    model: GeoMedForecaster, table: pd.DataFrame, options: Namespace
) -> tuple[Backtest, int]:
    """Score the last windows that training never saw; without any, train a copy to score."""
    weights = read_weights(table, options.weight, options.data) if options.weight else None
    backtest = partial(model.backtest, table, quantiles=options.quantiles, sample_weight=weights)
    n_windows = _TEST_WINDOWS if options.n_windows is None else options.n_windows
    try:
        return backtest(n_windows, refit=False), n_windows
    except AllWindowsSeenError:
        n_windows = options.n_windows or default_test_windows(table, model, _TEST_SHARE) or 1
    console.print(f"The model has seen all these rows. Training a copy without {n_windows} windows")
    model.set_params(accelerator=options.accelerator, devices=1, num_nodes=1)
    return backtest(n_windows, refit=True), n_windows


def _plain(scores: pd.DataFrame | pd.Series) -> Any:
    """Return JSON values by column and then by row, with null for a score that is undefined."""
    return json.loads(scores.to_json(double_precision=15))


if __name__ == "__main__":
    main()
