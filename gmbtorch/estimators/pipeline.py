"""The one fit pipeline: choose the options, resolve them, split the rows, and boost."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.splits import Splitter
from gmbtorch.estimators.config import FitConfig, changed_options, check_options, resolve
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.pilots import PilotRunner
from gmbtorch.estimators.running import run_rounds
from gmbtorch.estimators.task import FitContext, Task
from gmbtorch.model.ensemble import BoostedEnsemble


class FitResult(NamedTuple):
    """A finished fit.

    Attributes:
        ensemble: On the device that it was trained on.
        chosen: The options that the fit chose, as JSON values.
        splits: For each use, the ids of the inputs that were set aside for it.
    """

    ensemble: BoostedEnsemble
    booster: Booster
    config: FitConfig
    chosen: dict[str, Any]
    splits: dict[str, Tensor]
    stop_reason: str | None
    checkpoint: Path | None


def fit_ensemble(options: EstimatorOptions, task: Task, context: FitContext) -> FitResult:
    """Fit an ensemble to the task, or add rounds to the previous fit that `context` names."""
    check_options(options, task.target)
    splitter = Splitter(context.seed)
    if previous := context.previous:
        if previous.fingerprint != task.fingerprint:
            raise ValueError("more_rounds needs the very rows that the model was fitted on")
        config = previous.config
        chosen = {"n_rounds": config.n_rounds, "validation_fraction": config.validation_fraction}
    else:
        pilots = PilotRunner(task, splitter, context)
        tuned = task.choose_options(replace(options, random_state=context.seed), pilots)
        config, chosen = resolve(tuned, task.target, context.seed), changed_options(tuned, options)
    if task.val is None:
        train, val = splitter.split(task.train, "validation", config.validation_fraction)
        task = task._replace(train=train, val=val)

    callback, worker, checkpoint = run_rounds(config, task, context)
    for group in {member.group for member in callback.booster.members}:
        if group is not None:
            splitter.fold(task.train, group, config.holdout)  # This adds it to the record.
    ensemble = callback.ensemble.to(worker.device)
    splits, stop_reason = splitter.record, callback.stop_reason
    return FitResult(ensemble, callback.booster, config, chosen, splits, stop_reason, checkpoint)
