"""Score a model on held-out rows of a table or of series, train it on all rows, and save it."""

import copy
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from gmbtorch.commands.classes import instantiate
from gmbtorch.commands.console import brief_errors, console, print_results
from gmbtorch.commands.jobs import SeriesJob, TableJob
from gmbtorch.commands.marks import MARKS
from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.commands.recipe import dump_recipe, parse_recipe, recipe_parser
from gmbtorch.commands.run_folder import RunFolder
from gmbtorch.commands.tables import write_table
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.estimators.config import changed_options
from gmbtorch.estimators.hardware import is_distributed
from gmbtorch.estimators.loading import load
from gmbtorch.targets import Steps
from gmbtorch.training.launch import is_first_process
from gmbtorch.utils.files import remove_scratch

Job = TableJob | SeriesJob

_SCORING_FOLDER = ".gmbtorch-scoring"  # For the checkpoint of the model that is only scored.


@brief_errors
def main(argv: Sequence[str] | None = None) -> None:
    parser = recipe_parser(__doc__)
    recipe = parse_recipe(parser, argv)
    is_first = is_first_process(is_distributed(recipe.devices, recipe.num_nodes))
    console.quiet = not is_first
    folder = RunFolder(
        Path(recipe.out).expanduser(),
        inputs=[Path(recipe.data).expanduser()],
        overwrite=bool(recipe.overwrite or recipe.more_rounds),
    )
    folder.check()
    is_series = recipe.kind == Steps.kind or (recipe.kind == "auto" and recipe.horizon is not None)
    job = SeriesJob(recipe) if is_series else TableJob(recipe)
    with folder.locked() if is_first else nullcontext():
        _fit(job, recipe, folder.path)
        if is_first:
            _save(job, dump_recipe(parser, _repeatable(recipe, job.model)), folder)


def _fit(job: Job, recipe: Namespace, out: Path) -> None:
    from gmbtorch.commands.progress import RoundPrinter  # A slow import, which --help can skip.

    scored, job.model = _models_to_fit(job.model, recipe.more_rounds, out)

    def more_rounds(model: BoostedEstimator) -> int:
        return recipe.more_rounds if hasattr(model, "predictor_") else 0

    job.hold_out(
        scored,
        callbacks=[RoundPrinter()],
        checkpoint_dir=out / _SCORING_FOLDER,
        more_rounds=more_rounds(scored),
    )
    console.print("Training on all the rows")
    model = job.fit(
        callbacks=[RoundPrinter(), *map(instantiate, recipe.callbacks)],
        logger=recipe.logger and instantiate(recipe.logger),
        checkpoint_dir=out,
        more_rounds=more_rounds(job.model),
    )
    console.print(f"Stopped: {model.stop_reason_}")
    if model.certificate_ and model.certificate_.is_informative:
        console.print(f"Certificate: {model.certificate_}")
    reading = ReadOptions(**recipe.read)
    model.encoder_.remember_missing(reading.missing_numbers())
    model.training_file_ = {"columns": job.columns, "read": reading.changed()}
    model.training_file_ |= {name: recipe[name] for name in MARKS if recipe[name]}


def _save(job: Job, config: str, folder: RunFolder) -> None:
    """Write the run's files. Until all are in place the checkpoint stays, so a rerun can finish."""
    model, failure = job.model, None
    with folder.publishing() as staging:
        (staging / "config.yaml").write_text(config, encoding="utf-8")
        write_table(model.history_, staging / "history.csv")
        try:
            _write_scores(job, staging, folder.path.resolve().name)
        except OSError:
            raise
        except Exception as error:  # A rerun would fail the same way, so keep the model.
            failure = error
        model.save(staging)
    console.print(f"Saved {len(model.ensemble_.votes)} members in {folder.path}", soft_wrap=True)
    assert model.checkpoint_ is not None
    model.checkpoint_.unlink()
    remove_scratch(model.checkpoint_)
    shutil.rmtree(folder.path / _SCORING_FOLDER, ignore_errors=True)
    if failure:
        raise failure


def _write_scores(job: Job, folder: Path, name: str) -> None:
    from gmbtorch.evaluation.report import write_report

    if isinstance(results := job.assess(), str):
        console.print(f"No scores: {results}")
    else:
        write_table(results.scores.reset_index(names="score"), folder / "scores.csv")
        print_results(f"{results.n_rows:,} held-out rows", results)
    write_report(folder / "report.html", name, job.model, results)


def _models_to_fit(model: BoostedEstimator, more_rounds: int, out: Path) -> tuple[Any, Any]:
    """Return the models to score and to save. With `more_rounds`, one is fitted already."""
    if not more_rounds:
        return copy.copy(model), model
    saved = _saved_like(model, out)
    model.n_rounds = len(saved.ensemble_.members) + more_rounds
    # Release 0.1 saved the model that it had scored, and no training file.
    return (model, saved) if saved.training_file_ else (saved, model)


def _saved_like(wanted: BoostedEstimator, out: Path) -> Any:
    """Load the model in `out`. Raise unless it has the wanted options, `n_rounds` aside."""
    saved = load(out, wanted.learner)
    if type(saved) is not type(wanted):
        raise ValueError(f"the model in {out} is a {type(saved).__name__}, and not this recipe's")
    # A forecaster keeps its own rule for absent rows, unless the recipe names one.
    free = {"n_rounds", "verbose"} | (set() if getattr(wanted, "absent", None) else {"absent"})
    free |= set() if saved.training_file_ else {"split", "holdout"}  # Their defaults have changed.
    if changed := sorted(changed_options(wanted, saved).keys() - free):
        raise ValueError(f"--more_rounds needs the saved run's options, but {changed[0]} differs")
    return saved


def _repeatable(recipe: Namespace, model: BoostedEstimator) -> Namespace:
    """Return the recipe that gives this model from scratch, and overwrites nothing."""
    recipe = recipe.clone()
    if recipe.more_rounds:
        recipe.n_rounds = model.config_.n_rounds
    recipe.overwrite, recipe.more_rounds, recipe.traceback = False, 0, False
    return recipe


if __name__ == "__main__":
    main()
