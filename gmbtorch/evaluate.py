"""Score a saved model on rows whose targets are known, beside a naive forecast."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gmbtorch.commands.console import brief_errors, print_scores
from gmbtorch.commands.saved import model_parser, output_paths, parse_with_model, read_for
from gmbtorch.commands.tables import require_columns
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.utils.files import atomic_write

_TEST_WINDOWS = 14


@brief_errors
def main(argv: Sequence[str] | None = None) -> None:
    parser = model_parser("evaluate", __doc__)
    windows = f"For series: the last horizons to score, if unseen. {_TEST_WINDOWS} by default."
    parser.add_argument("--n_windows", type=int, help=windows)
    parser.add_argument("--json", type=str, help="A file to write the scores to.")
    parser.add_argument("--report", type=str, help="An HTML file to write a report to.")
    options, model = parse_with_model(parser, argv, series_only=["n_windows"])
    json_file, report_file = output_paths(options, "json", "report")

    from gmbtorch.evaluation import assessment, report  # Slow imports, which --help can skip.

    document: dict[str, Any] = {}
    if isinstance(model, GeoMedForecaster):
        n_windows = _TEST_WINDOWS if options.n_windows is None else options.n_windows
        (table,) = read_for(model, options.data, options)
        backtest = model.backtest(table, n_windows, refit=False).up_to(
            options.horizon or model.horizon
        )
        results = assessment.assess_series(backtest, table, n_windows)
        print_scores("By step", assessment.flat_by_step(backtest))
        document["by_step"] = {name: _plain(backtest.by_step[name]) for name in results.scores}
    else:
        targets = model.target_names_
        parsed = [] if model.ensemble_.target.is_text else targets
        (table,) = read_for(model, options.data, options, parsed)
        require_columns(table, targets, options.data)
        results = assessment.assess_table(model, table.drop(columns=targets), table[targets])
    print_scores(f"{results.n_rows} rows", results.scores)

    if json_file:
        document = {"rows": results.n_rows, "scores": _plain(results.scores), **document}
        with atomic_write(json_file) as scratch:
            scratch.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    if report_file:
        report.write_report(report_file, Path(options.data).name, model, results)


def _plain(scores: pd.DataFrame | pd.Series) -> Any:
    """Return JSON values by column and then by row, with null for a score that is undefined."""
    return json.loads(scores.to_json(double_precision=15))


if __name__ == "__main__":
    main()
