"""Learn from the latest rows too, after a rehearsal has been scored on them.

Only the latest rows of series give an honest score, and they are also the most useful to learn
from. So one member is first trained without them, to find how long to train and how to calibrate.
It is then discarded, and the real members train on all the rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gmbtorch.data.splits import Splitter
from gmbtorch.estimators.config import FitConfig
from gmbtorch.estimators.notes import Notes
from gmbtorch.estimators.running import run_trial
from gmbtorch.estimators.task import FitContext, Task
from gmbtorch.model.calibration import Sharpness
from gmbtorch.utils.modules import State

# A member's learning rate falls to zero at its last step. The rehearsal's was still high when it
# was stopped, so it takes more steps to get as far.
_LONGER, _MIN_SHARE = 1.5, 0.35
_PRIOR_DATES = 150  # A fold of this many dates is half believed: they may all be calm, or all wild.


class Rehearsal(NamedTuple):
    """What the real fit takes over. It fits for itself whatever is None or empty.

    Attributes:
        scores: The out-of-fold score of each learner.
    """

    config: FitConfig
    sharpness: Sharpness | None
    adjustments: State
    scores: Sequence[float | None] = ()


def rehearse(
    config: FitConfig, task: Task, context: FitContext, splitter: Splitter, notes: Notes
) -> Rehearsal:
    """Train each learner once without the latest rows. More rounds reuse the first rehearsal."""
    if previous := context.previous:
        sharpness = None if task.val else previous.ensemble.sharpness
        return Rehearsal(config, sharpness, previous.predictor.without_conformal())
    if not config.holdout:
        return Rehearsal(config, None, {})
    trial = replace(config, n_rounds=len(config.learners), shrinkage=0.0, monitor=None)
    found = notes.recall(trial, lambda: _run(trial, task, context))
    if found["has_fold"]:
        splitter.fold(task.train, 0, config.holdout)  # This adds the fold to the record.
    needed = math.ceil(_LONGER * found["safe_steps"] + _MIN_SHARE * config.steps_per_round)
    config = replace(config, holdout=0.0, steps_per_round=min(config.steps_per_round, needed))
    sharpness = None if task.val else found["sharpness"]
    return Rehearsal(config, sharpness, found["adjustments"], found["scores"])


def _run(config: FitConfig, task: Task, context: FitContext) -> dict[str, Any]:
    """Run the rehearsal, and return what it found as plain values and tensors."""
    callback, worker = run_trial(config, task, context)
    booster, ensemble = callback.booster, callback.ensemble.to(worker.device)
    sharpness, adjustments = ensemble.sharpness, task.fit_held_out(booster, ensemble)
    if has_fold := any(member.group is not None for member in booster.members):
        fold = Splitter(context.seed).fold(task.train, 0, config.holdout)
        assert task.train.ages is not None
        n_dates = len(task.train.ages[fold.inputs].unique())
        sharpness = _cautious(sharpness, n_dates, adjustments["series_loadings"])
    return {
        "has_fold": has_fold,
        "safe_steps": max(member.safe_steps for member in booster.members),
        "sharpness": sharpness,
        "adjustments": adjustments,
        "scores": [record["out_of_fold_score"] for record in booster.history],
    }


def _cautious(sharpness: Sharpness, n_dates: int, loadings: Tensor) -> Sharpness:
    """Shrink the sharpness towards 1 if it rests on few dates of shocks that series share."""
    shared = float(loadings.square().sum(1).mean())
    return np.power(sharpness, n_dates / (n_dates + shared * _PRIOR_DATES)).tolist()
