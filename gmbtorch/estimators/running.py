"""Run an estimator's rounds in Lightning, through the same callback that users drive themselves."""

import warnings
from pathlib import Path

from gmbtorch.boosting.fingerprints import code_fingerprint
from gmbtorch.boosting.worker import Worker
from gmbtorch.estimators.config import FitConfig, as_json_values
from gmbtorch.estimators.task import FitContext, Task
from gmbtorch.model.calibration import Sharpness
from gmbtorch.training.callback import GeoMedBoost
from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule
from gmbtorch.training.quiet import fit_quietly
from gmbtorch.utils.serialisation import digest


def run_rounds(
    config: FitConfig, task: Task, context: FitContext, sharpness: Sharpness | None = None
) -> tuple[GeoMedBoost, Worker, Path | None]:
    """Boost, or resume doing so. Return the callback, this process, and any checkpoint file."""
    previous, checkpoint = context.previous, _checkpoint_file(config, task, context)
    callback = GeoMedBoost(
        config=config,
        sharpness=sharpness,
        checkpoint=checkpoint,
        first_members=previous.ensemble if previous else (),
        discarded_rounds=previous.discarded_rounds if previous else 0,
    )
    rates = {"learning_rate": config.learning_rate, "weight_decay": config.weight_decay}
    module = BoostingModule(config.learners, target=task.target, **rates)
    data = BoostingData(
        task.train, task.val, batch_size=config.batch_size, steps_per_round=config.steps_per_round
    )
    resume_from = checkpoint if checkpoint and checkpoint.exists() else None
    options = context.hardware | {"logger": context.logger or False}
    trainer = fit_quietly(module, data, [callback, *context.callbacks], resume_from, options)
    worker = Worker(trainer.strategy.root_device, trainer.global_rank, trainer.world_size)
    return callback, worker, checkpoint


def _checkpoint_file(config: FitConfig, task: Task, context: FitContext) -> Path | None:
    """Name the file after everything that decides the result, so that runs are never mixed."""
    if context.checkpoint_dir is None:
        return None
    example = task.train.example
    learners = [spec.sized(example, task.target.out_features) for spec in config.learners]
    code = code_fingerprint(learners, example, config.surrogate)
    settings = [task.fingerprint, as_json_values(config), context.hardware, code]
    if previous := context.previous:
        weights = (tensor.cpu() for tensor in previous.ensemble.members.state_dict().values())
        settings.append(digest(previous.discarded_rounds, weights))
    # The path is made absolute, since Lightning takes one such as http_logs for a URL.
    folder = Path(context.checkpoint_dir).expanduser().resolve()
    checkpoint = folder / f"checkpoint-{digest(settings)}.ckpt"
    if not checkpoint.exists() and (other := next(folder.glob("checkpoint-*.ckpt"), None)):
        message = f"{other} is of other data or options: it stays, and this run starts anew"
        warnings.warn(message, stacklevel=2)
    return checkpoint
