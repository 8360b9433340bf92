"""Train a model on a table or on series, score it on held-out rows, and save it in a folder."""

from collections.abc import Sequence
from pathlib import Path

from gmbtorch.commands.console import brief_errors, console, print_scores
from gmbtorch.commands.jobs import SeriesJob, TableJob
from gmbtorch.commands.recipe import parse_recipe, recipe_parser
from gmbtorch.commands.tables import ReadOptions, write_table
from gmbtorch.model.storage import MODEL_FILE, replacing
from gmbtorch.model.targets import Steps
from gmbtorch.training.ranks import is_first_process

_RUN_FILES = (MODEL_FILE, "config.yaml", "history.csv", "scores.csv")


@brief_errors()
def main(argv: Sequence[str] | None = None) -> None:
    parser = recipe_parser(__doc__)
    recipe = parse_recipe(parser, argv)
    console.quiet = not is_first_process()
    out = Path(recipe.out).expanduser()
    if not recipe.overwrite and (taken := [name for name in _RUN_FILES if (out / name).exists()]):
        raise FileExistsError(f"{out} already holds {taken[0]}: pass --overwrite or another --out")
    is_series = recipe.kind == Steps.kind or (recipe.kind == "auto" and recipe.horizon is not None)
    job = SeriesJob(recipe) if is_series else TableJob(recipe)
    out.mkdir(parents=True, exist_ok=True)

    from gmbtorch.commands.progress import RoundProgress  # A slow import, which --help can skip.

    model = job.fit(callbacks=[RoundProgress()], checkpoint_dir=out)
    if not is_first_process():
        return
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

    if scored := job.scores():
        title, scores = scored
        write_table(scores.reset_index(names="score"), out / "scores.csv")
        print_scores(title, scores)


if __name__ == "__main__":
    main()
