"""The one fit pipeline: choose the options, resolve them, split the rows, and boost."""

from contextlib import nullcontext
from dataclasses import replace

import torch

from gmbtorch.boosting.rates import DEFAULT_RATE, default_rate
from gmbtorch.data.splits import Splitter
from gmbtorch.estimators.config import changed_options, check_options, resolve
from gmbtorch.estimators.hardware import for_size
from gmbtorch.estimators.notes import Notes
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.pilots import PilotRunner
from gmbtorch.estimators.rehearsal import Rehearsal, rehearse
from gmbtorch.estimators.running import run_rounds
from gmbtorch.estimators.task import FitContext, FitRecord, FitResult, Task
from gmbtorch.members.member import Member
from gmbtorch.members.spec import as_specs
from gmbtorch.model.predictor import Predictor
from gmbtorch.training.progress import progress_bar
from gmbtorch.training.quiet import taking_turns
from gmbtorch.utils.allocator import reuse_freed_memory
from gmbtorch.utils.threads import task_threads

_LARGE_LEARNER = 500_000  # Parameters.


@taking_turns()
def fit_ensemble(options: EstimatorOptions, task: Task, context: FitContext) -> FitResult:
    """Fit an ensemble to the task, or add rounds to the previous fit that `context` names."""
    check_options(options, task.target)
    context = context._replace(
        hardware=for_size(context.hardware, options, len(task.train.weights))
    )
    reuse_freed_memory()
    threads = nullcontext() if _has_large_learner(options, task) else task_threads()
    with threads, progress_bar(options.verbose, context.callbacks) as callbacks:
        return _fit(options, task, context._replace(callbacks=callbacks))


def _has_large_learner(options: EstimatorOptions, task: Task) -> bool:
    """Return whether a user's own module is large enough to share each operation among threads."""
    own = [spec for spec in as_specs(options.learner, options.learner_args) if not spec.built_in]
    example, outputs = task.train.example, task.target.out_features
    with torch.random.fork_rng(devices=[]):
        members = [Member.create(spec.sized(example, outputs), example) for spec in own]
    return any(sum(p.numel() for p in m.parameters()) >= _LARGE_LEARNER for m in members)


def _with_safe_rate(tuned: EstimatorOptions, task: Task) -> EstimatorOptions:
    """Lower the chosen learning rate if a frozen network's features need that."""
    learners = as_specs(tuned.learner, tuned.learner_args)
    safe = default_rate(learners, task.train.example, task.target.out_features)
    if safe >= DEFAULT_RATE:
        return tuned
    return replace(tuned, learning_rate=min(safe, float(tuned.learning_rate)))


def _fit(options: EstimatorOptions, task: Task, context: FitContext) -> FitResult:
    splitter, notes = Splitter(context.seed), Notes(task, context)
    if previous := context.previous:
        if previous.record.fingerprint != task.fingerprint:
            raise ValueError("more_rounds needs the very rows that the model was fitted on")
        config, task = previous.config, task._replace(target=previous.ensemble.target)
        sizes = {"n_rounds": config.n_rounds, "validation_fraction": config.validation_fraction}
        chosen = previous.record.tuned_params | sizes
    else:
        pilots = PilotRunner(task, splitter, context, notes)
        tuned = task.choose_options(replace(options, random_state=context.seed), pilots)
        tuned = _with_safe_rate(tuned, task) if options.learning_rate == "auto" else tuned
        config, chosen = resolve(tuned, task.target, context.seed), changed_options(tuned, options)
    if task.val is None:
        train, val = splitter.split(task.train, "validation", config.validation_fraction)
        task = task._replace(train=train, val=val)

    rehearsal = Rehearsal(config, None, {})
    if task.train.ages is not None:
        rehearsal = rehearse(config, task, context, splitter, notes)

    config, sharpness, adjustments, scores = rehearsal
    callback, worker, checkpoint = run_rounds(config, task, context, sharpness, scores)
    booster, ensemble = callback.booster, callback.ensemble.to(worker.device)
    for group in sorted({member.group for member in booster.members if member.group is not None}):
        splitter.fold(task.train, group, config.holdout)  # This adds the fold to the record.
    adjustments = adjustments or task.fit_held_out(booster, ensemble)
    predictor = Predictor(ensemble, adjustments | task.fit_adjustments(booster, ensemble))
    rounds_run = len(booster.history) + booster.earlier.discarded
    record = FitRecord(chosen, booster.history, callback.stop_reason, task.fingerprint, rounds_run)
    notes.discard()
    return FitResult(predictor, config, record, splitter.record, checkpoint)
