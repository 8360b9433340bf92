"""Write a saved model of a table, or a bare ensemble, as one ONNX file."""

import sys
from collections.abc import Sequence
from pathlib import Path

from jsonargparse import ArgumentParser

from gmbtorch.commands.classes import find_learner
from gmbtorch.commands.console import brief_errors, console
from gmbtorch.commands.run_folder import refuse_input
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.loading import load
from gmbtorch.model.storage import model_file
from gmbtorch.utils.files import is_stream


@brief_errors
def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(
        prog="python -m gmbtorch.export", description=__doc__, exit_on_error=False
    )
    parser.add_argument("--model", type=str, required=True, help="The saved model's folder.")
    parser.add_argument("--out", type=str, required=True, help="The ONNX file to write.")
    parser.add_argument(
        "--quantiles", type=float, nargs="+", default=[0.05, 0.5, 0.95], help="For outcomes."
    )
    parser.add_argument(
        "--learner", type=str, nargs="+", default=[], help="The class paths of custom learners."
    )
    parser.add_argument("--traceback", action="store_true", help="Show where an error arose.")
    options = parser.parse_args(argv)

    if (out := Path(options.out).expanduser()).is_dir():
        raise ValueError("--out must name a file")
    refuse_input(out, [model_file(options.model)])
    model = load(options.model, [find_learner(name) for name in options.learner] or None)
    if isinstance(model, GeoMedForecaster):
        raise ValueError(f"{options.model} forecasts series: only models of tables can be exported")
    try:
        model.export_onnx(out, quantiles=options.quantiles)
    except ImportError as error:
        sys.exit(f"error: {error}")
    if not is_stream(out):  # It may be the standard output.
        console.print(f"Wrote {out}", soft_wrap=True)


if __name__ == "__main__":
    main()
