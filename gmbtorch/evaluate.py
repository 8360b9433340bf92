"""Score a saved model on rows whose targets are known, beside a naive forecast."""

import json
from collections.abc import Sequence

import pandas as pd
from jsonargparse import Namespace

from gmbtorch.commands.console import brief_errors, print_scores
from gmbtorch.commands.saved import model_parser, open_model, output_path, read_for
from gmbtorch.commands.tables import require_columns
from gmbtorch.estimators.classifier import GeoMedClassifier
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.inputs import as_sample
from gmbtorch.estimators.table import GeoMedEstimator
from gmbtorch.model.storage import replacing

_TEST_WINDOWS = 14


@brief_errors()
def main(argv: Sequence[str] | None = None) -> None:
    parser = model_parser("evaluate", __doc__)
    parser.add_argument(
        "--n_windows",
        type=int,
        help=f"For series: how many to score, if training never saw them. {_TEST_WINDOWS} at most "
        "by default.",
    )
    parser.add_argument("--json", type=str, help="A file to write the scores to.")
    options = parser.parse_args(argv)
    out = options.json and output_path(options.json, options)
    model = open_model(options, series_only=["n_windows"])
    if isinstance(model, GeoMedForecaster):
        document = _score_series(model, options)
    else:
        document = _score_table(model, options)
    if out:
        with replacing(out) as scratch:
            scratch.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def _score_table(model: GeoMedEstimator, options: Namespace) -> dict[str, object]:
    from gmbtorch.commands.scores import held_out_scores  # A slow import, which --help can skip.

    targets = model.target_names_
    is_text = isinstance(model, GeoMedClassifier) and model.classes_.dtype.kind in "OU"
    (table,) = read_for(model, options.data, options, parsed=[] if is_text else targets)
    require_columns(table, targets, options.data)
    rows = as_sample(table.drop(columns=targets), table[targets])
    scores = held_out_scores(model, rows, rows)
    print_scores(f"{len(rows.y)} rows", scores)
    return {"rows": len(rows.y), "scores": _plain(scores)}


def _score_series(model: GeoMedForecaster, options: Namespace) -> dict[str, object]:
    n_windows = _TEST_WINDOWS if options.n_windows is None else options.n_windows
    (table,) = read_for(model, options.data, options)
    result = model.backtest(table, n_windows, refit=False)
    result = result.up_to(options.horizon or model.horizon)
    by_step = result.by_step
    print_scores("By step", by_step.set_axis(by_step.columns.map(": ".join), axis=1))
    print_scores(f"{result.n_values} rows", result.scores)
    steps = {name: _plain(pd.DataFrame(by_step[name])) for name in result.scores.columns}
    return {"rows": result.n_values, "scores": _plain(result.scores), "by_step": steps}


def _plain(scores: pd.DataFrame) -> object:
    """By column, then row, with null for a score that is not defined."""
    return json.loads(scores.to_json(double_precision=15))


if __name__ == "__main__":
    main()
