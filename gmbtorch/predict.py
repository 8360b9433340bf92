"""Write a saved model's forecasts for the rows of a table, in their order."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from gmbtorch.commands.console import brief_errors, console, new_parser
from gmbtorch.commands.tables import ReadOptions, read_table, require_columns, write_table
from gmbtorch.estimators.base import GeoMedEstimator
from gmbtorch.estimators.classifier import GeoMedClassifier
from gmbtorch.estimators.loading import load
from gmbtorch.estimators.options import resolve_accelerator
from gmbtorch.estimators.regressor import GeoMedRegressor
from gmbtorch.model.storage import model_file


@brief_errors()
def main(argv: Sequence[str] | None = None) -> None:
    parser = new_parser("predict", __doc__)
    parser.add_argument("--model", type=str, required=True, help="The saved model's folder.")
    parser.add_argument("--out", type=str, required=True, help="The CSV file to write.")
    parser.add_argument(
        "--quantiles", type=float, nargs="+", default=[0.05, 0.5, 0.95], help="For outcomes."
    )
    parser.add_argument(
        "--keep", type=str, nargs="+", default=[], help="Columns, such as ids, to copy over."
    )
    parser.add_argument("--accelerator", type=str, default="auto", help="auto, cpu or cuda.")
    options = parser.parse_args(argv)
    out = Path(options.out).expanduser()
    if out.resolve() in (
        Path(options.data).expanduser().resolve(),
        model_file(options.model).resolve(),
    ):
        raise ValueError(f"--out {out} would overwrite an input")
    if out.suffix.lower() in (".xlsx", ".parquet", ".tsv"):
        raise ValueError(f"forecasts are written as CSV, so --out cannot be {out.suffix}")

    model = load(options.model, device=resolve_accelerator(options.accelerator))
    if not isinstance(model, GeoMedEstimator):
        raise ValueError(f"{options.model} is a bare ensemble, which takes tensors and no table")
    columns, named = model.encoder_.columns, hasattr(model, "feature_names_in_")

    def is_text(name: str) -> bool:
        return named and (name not in columns or columns[name].kind == "category")

    table = read_table(options.data, ReadOptions(**options.read), is_text)
    require_columns(table, [*(columns if named else []), *options.keep], options.data)
    features = table if named else table.drop(columns=options.keep)
    forecasts = _forecast(model, features, options.quantiles)
    write_table(pd.concat([table[options.keep], forecasts], axis=1), out)
    console.print(f"Wrote {len(forecasts)} forecasts to {out}", soft_wrap=True)


def _forecast(model: GeoMedEstimator, table: pd.DataFrame, levels: list[float]) -> pd.DataFrame:
    if isinstance(model, GeoMedClassifier):
        probabilities = model.predict_proba(table)
        forecasts = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in model.classes_])
        forecasts.insert(0, "label", model.classes_[probabilities.argmax(axis=1)])
        return forecasts
    if not isinstance(model, GeoMedRegressor):
        return pd.DataFrame(model.predict(table), columns=model.target_names_)
    values = model.summarise(
        table, lambda law: torch.column_stack([law.mean, law.quantiles(levels)])
    )
    return pd.DataFrame(values, columns=["mean", *(f"q{level}" for level in levels)])


if __name__ == "__main__":
    main()
