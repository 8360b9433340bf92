"""Train a model on a table or on series, score it on held-out rows, and save it in a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from gmbtorch.commands.classes import instantiate
from gmbtorch.commands.console import brief_errors, console, print_scores
from gmbtorch.commands.jobs import SeriesJob, TableJob
from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.commands.recipe import parse_recipe, recipe_parser
from gmbtorch.commands.tables import write_table
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.estimators.loading import load
from gmbtorch.model.storage import MODEL_FILE, remove_scratch, replacing
from gmbtorch.model.targets import Steps
from gmbtorch.training.ranks import is_first_process

_SIDE_FILES = ("config.yaml", "history.csv", "scores.csv", "report.html")


@brief_errors()
def main(argv: Sequence[str] | None = None) -> None:
    parser = recipe_parser(__doc__)
    recipe = parse_recipe(parser, argv)
    console.quiet = not is_first_process()
    out = Path(recipe.out).expanduser()
    if not (recipe.overwrite or recipe.more_rounds):
        _refuse_finished_run(out)
    is_series = recipe.kind == Steps.kind or (recipe.kind == "auto" and recipe.horizon is not None)
    job = SeriesJob(recipe) if is_series else TableJob(recipe)
    if recipe.more_rounds:
        job.model = _saved_like(job.model, out)
    out.mkdir(parents=True, exist_ok=True)

    from gmbtorch.commands.progress import RoundProgress  # A slow import, which --help can skip.

    model = job.fit(
        callbacks=[RoundProgress(), *map(instantiate, recipe.callbacks)],
        logger=recipe.logger and instantiate(recipe.logger),
        checkpoint_dir=out,
        more_rounds=recipe.more_rounds,
    )
    if not is_first_process():
        return
    console.print(f"Stopped: {model.stop_reason_}")
    if model.certificate_:
        console.print(f"Certificate: {model.certificate_}")
    model.encoder_.remember_missing(ReadOptions(**recipe.read).missing_numbers())
    try:
        _write_side_files(job, parser.dump(_repeatable(recipe, model)), out)
    finally:
        # The model comes last and marks the run as finished. Until then, it can be resumed.
        model.save(out)
    console.print(f"Saved {len(model.ensemble_.votes)} members in {out}", soft_wrap=True)
    assert model.checkpoint_ is not None
    model.checkpoint_.unlink()
    for name in (model.checkpoint_.name, MODEL_FILE, *_SIDE_FILES):
        remove_scratch(out / name)


def _refuse_finished_run(out: Path) -> None:
    unfinished = any(out.glob("checkpoint-*.ckpt"))
    for name in [MODEL_FILE] if unfinished else [MODEL_FILE, *_SIDE_FILES]:
        if (out / name).exists():
            raise FileExistsError(f"{out} already holds {name}: pass --overwrite or another --out")


def _saved_like(wanted: BoostedEstimator, out: Path) -> Any:
    """The model in `out`, if it has these options but for the number of rounds."""
    saved = load(out, learner=None if wanted.blueprint().built_in else wanted.blueprint().factory)
    if type(saved) is not type(wanted):
        raise ValueError(f"the model in {out} is a {type(saved).__name__}, and not this recipe's")
    if changed := sorted(wanted.changes_from(saved).keys() - {"n_rounds"}):
        raise ValueError(f"--more_rounds needs the saved run's options, but {changed[0]} differs")
    return saved


def _repeatable(recipe: Namespace, model: BoostedEstimator) -> Namespace:
    """The recipe that gives this model from scratch, and overwrites nothing."""
    recipe = recipe.clone()
    if recipe.more_rounds:
        recipe.n_rounds = model.tuned_params_.get("n_rounds", model.n_rounds)
    recipe.overwrite, recipe.more_rounds = False, 0
    return recipe


def _write_side_files(job: TableJob | SeriesJob, config: str, out: Path) -> None:
    from gmbtorch.commands.report import write_report

    with replacing(out / "config.yaml") as scratch:
        scratch.write_text(config, encoding="utf-8")
    write_table(job.model.history_, out / "history.csv")
    (out / "scores.csv").unlink(missing_ok=True)
    if results := job.assess():
        write_table(results.scores.reset_index(names="score"), out / "scores.csv")
        print_scores(f"{results.n_rows} held-out rows", results.scores)
    write_report(out / "report.html", out.resolve().name, job.model, results)


if __name__ == "__main__":
    main()
