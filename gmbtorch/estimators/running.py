"""Run an estimator's rounds in Lightning, through the same callback that users drive themselves."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from gmbtorch.boosting.worker import Worker
from gmbtorch.estimators.config import FitConfig
from gmbtorch.estimators.hardware import is_plain_cpu
from gmbtorch.estimators.notes import fit_fingerprint
from gmbtorch.estimators.task import FitContext, Task
from gmbtorch.model.calibration import Sharpness
from gmbtorch.training.callback import GeoMedBoost, RoundWatcher, TrialBoost
from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule, ThreadedModule
from gmbtorch.training.quiet import fit_quietly
from gmbtorch.utils.threads import count_threads


def run_rounds(
    config: FitConfig,
    task: Task,
    context: FitContext,
    sharpness: Sharpness | None = None,
    rehearsal_scores: Sequence[float | None] = (),
) -> tuple[GeoMedBoost, Worker, Path | None]:
    """Boost, or resume doing so. Return the callback, this process, and any checkpoint file."""
    previous, checkpoint = context.previous, _checkpoint_file(config, task, context)
    callback = GeoMedBoost(
        config=config,
        sharpness=sharpness,
        rehearsal_scores=rehearsal_scores,
        checkpoint=checkpoint,
        first_members=previous.ensemble if previous else (),
        discarded_rounds=previous.discarded_rounds if previous else 0,
    )
    return callback, _fit(callback, config, task, context, checkpoint), checkpoint


def run_trial(config: FitConfig, task: Task, context: FitContext) -> tuple[GeoMedBoost, Worker]:
    """Boost without a certificate, a checkpoint or the user's callbacks."""
    callback = TrialBoost(config=config)
    return callback, _fit(callback, config, task, FitContext(context.seed, context.hardware), None)


def trains_in_threads(config: FitConfig, context: FitContext) -> bool:
    """Return whether members train on the CPU's threads, rather than in Lightning's steps."""
    # Another learner may draw from the global generator, which threads cannot share repeatably.
    is_built_in = all(spec.built_in for spec in config.learners)
    return is_built_in and is_plain_cpu(context.hardware) and not _is_watched(context)


def _fit(
    callback: GeoMedBoost,
    config: FitConfig,
    task: Task,
    context: FitContext,
    checkpoint: Path | None,
) -> Worker:
    callback.rounds_per_epoch = _rounds_per_epoch(config, context)
    module = (ThreadedModule if trains_in_threads(config, context) else BoostingModule)(
        config.learners,
        target=task.target,
        learning_rate=config.learning_rate,
        weight_decay=config.weight_decay,
    )
    data = BoostingData(
        task.train, task.val, batch_size=config.batch_size, steps_per_round=config.steps_per_round
    )
    resume_from = checkpoint if checkpoint and checkpoint.exists() else None
    options = context.hardware | {"logger": context.logger or False}
    trainer = fit_quietly(module, data, [callback, *context.callbacks], resume_from, options)
    return Worker(trainer.strategy.root_device, trainer.global_rank, trainer.world_size)


def _rounds_per_epoch(config: FitConfig, context: FitContext) -> int:
    """Return how many members train side by side. On a CPU, this never changes the model."""
    if trains_in_threads(config, context):
        threads = count_threads()
        # A checkpoint follows each epoch, which so takes just enough members to fill the threads.
        enough = threads + 1 if threads > 1 else 1
        return enough if context.checkpoint_dir is not None else config.block_size
    is_stackable = len(config.learners) == 1 and config.learners[0].built_in
    is_gpu = context.hardware["accelerator"] != "cpu"
    return config.block_size if is_gpu and is_stackable and not _is_watched(context) else 1


def _is_watched(context: FitContext) -> bool:
    """Return whether a logger or a callback expects an epoch for each round, with its steps."""
    return bool(context.logger) or not all(isinstance(c, RoundWatcher) for c in context.callbacks)


def _checkpoint_file(config: FitConfig, task: Task, context: FitContext) -> Path | None:
    if (folder := context.checkpoint_folder) is None:
        return None
    checkpoint = folder / f"checkpoint-{fit_fingerprint(config, task, context)}.ckpt"
    if not checkpoint.exists() and (other := next(folder.glob("checkpoint-*.ckpt"), None)):
        message = f"{other} is of other data or options: it stays, and this run starts anew"
        warnings.warn(message, stacklevel=2)
    return checkpoint
