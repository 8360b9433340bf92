"""Train a model on a table, score it on held-out rows, and save it in a folder."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd
from jsonargparse import Namespace
from rich.table import Table

from gmbtorch.commands.console import brief_errors, console
from gmbtorch.commands.recipe import make_estimator, parse_recipe, recipe_parser
from gmbtorch.commands.tables import ReadOptions, read_table, require_columns, write_table
from gmbtorch.estimators.inputs import Sample, as_sample
from gmbtorch.model.features import TableEncoder
from gmbtorch.model.storage import MODEL_FILE, replacing
from gmbtorch.model.targets import Labels
from gmbtorch.training.checks import check_number

_RUN_FILES = (MODEL_FILE, "config.yaml", "history.csv", "scores.csv")
# The readers' names for a first column without a header, which holds row numbers.
_ROW_NUMBERS = re.compile(r"column0+|Unnamed: 0")


@brief_errors()
def main(argv: Sequence[str] | None = None) -> None:
    parser = recipe_parser(__doc__)
    recipe = parse_recipe(parser, argv)
    out = Path(recipe.out).expanduser()
    if not recipe.overwrite and (taken := [name for name in _RUN_FILES if (out / name).exists()]):
        raise FileExistsError(f"{out} already holds {taken[0]}: pass --overwrite or another --out")

    sample = _read_sample(recipe)
    model = make_estimator(recipe, sample.y)
    # Check every row now: a bad one among the held-out rows would only show after training.
    target = model.make_target(sample.y)
    model.convert_y(sample.y, target)
    model.resolve(target)
    _print_columns(TableEncoder.fit(sample.X))
    console.print(f"Predicting {target.kind} from {len(sample.y)} rows, with preset {model.preset}")
    train, test = _split(sample, recipe, isinstance(target, Labels))
    out.mkdir(parents=True, exist_ok=True)

    from gmbtorch.commands.progress import RoundProgress  # Slow imports, which --help can skip.
    from gmbtorch.commands.scores import held_out_scores

    model.fit(train.X, train.y, callbacks=[RoundProgress()], checkpoint_dir=out)
    model.encoder_.remember_missing(ReadOptions(**recipe.read).missing_numbers())
    model.save(out)
    recipe.overwrite = False
    with replacing(out / "config.yaml") as scratch:
        scratch.write_text(parser.dump(recipe), encoding="utf-8")
    write_table(model.history_, out / "history.csv")
    (out / "scores.csv").unlink(missing_ok=True)
    kept = len(model.ensemble_.votes)
    console.print(f"Stopped: {model.stop_reason_}. Saved {kept} members in {out}", soft_wrap=True)
    if model.certificate_:
        console.print(f"Certificate: {model.certificate_}")

    if len(test.y):
        scores = held_out_scores(model, train, test)
        write_table(scores.reset_index(names="score"), out / "scores.csv")
        _print_scores(scores, len(test.y))


def _read_sample(recipe: Namespace) -> Sample:
    def is_text(name: str) -> bool:
        return any(_matches(name, pattern) for pattern in recipe.drop + recipe.categorical)

    table = read_table(recipe.data, ReadOptions(**recipe.read), is_text)
    targets, dropped, categorical = (
        _select(table, patterns, recipe.data)
        for patterns in (recipe.target, recipe.drop, recipe.categorical)
    )
    table = table.astype(dict.fromkeys(categorical, "category"))
    features = table.drop(columns=targets + dropped)
    unused = [
        name
        for name, column in features.items()
        if _ROW_NUMBERS.fullmatch(str(name)) or (column.isna() | (column == "")).all()
    ]
    return as_sample(features.drop(columns=unused), table[targets])


def _matches(name: str, pattern: str) -> bool:
    # Only * is special: brackets and question marks are common in headers.
    return fnmatchcase(name, re.sub(r"([?[])", r"[\1]", pattern))


def _select(table: pd.DataFrame, patterns: list[str], source: str) -> list[str]:
    """The columns that these names or patterns stand for."""
    names = []
    for pattern in patterns:
        matching = [name for name in table.columns if _matches(name, pattern)]
        names += [pattern] if pattern in table.columns or not matching else matching
    require_columns(table, names, source)
    return list(dict.fromkeys(names))


def _split(sample: Sample, recipe: Namespace, is_label: bool) -> tuple[Sample, Sample]:
    check_number("test_fraction", recipe.test_fraction, least=0, below=1)
    order = np.random.default_rng(recipe.random_state).permutation(len(sample.y))
    held_out = np.arange(len(order)) < int(recipe.test_fraction * len(order))
    if is_label:  # Each class keeps a row to train on.
        held_out &= sample.y.iloc[order].duplicated(keep="last").to_numpy()
    return sample.take(order[~held_out]), sample.take(order[held_out])


def _print_columns(encoder: TableEncoder) -> None:
    for kind in ("number", "category", "date"):
        if names := [name for name, column in encoder.columns.items() if column.kind == kind]:
            more = f" and {len(names) - 20} more" if len(names) > 20 else ""
            console.print(f"Read as a {kind}: {', '.join(names[:20])}{more}")


def _print_scores(scores: pd.DataFrame, n_rows: int) -> None:
    table = Table("score", *scores.columns, title=f"{n_rows} held-out rows")
    for name, row in scores.iterrows():
        table.add_row(str(name), *(f"{value:.4g}" for value in row))
    console.print(table)


if __name__ == "__main__":
    main()
