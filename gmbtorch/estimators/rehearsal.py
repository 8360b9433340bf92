"""Learn from the latest rows too, after a rehearsal has been scored on them.

Only the latest rows of series give an honest score, and they are also the most useful to learn
from. So one member is first trained without them, to find how long to train and how to calibrate.
It is then discarded, and the real members train on all the rows.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from gmbtorch.data.splits import Splitter
from gmbtorch.estimators.config import FitConfig
from gmbtorch.estimators.running import run_rounds
from gmbtorch.estimators.task import FitContext, Task
from gmbtorch.model.calibration import Sharpness
from gmbtorch.utils.modules import State

# A member's learning rate falls to zero at its last step. The rehearsal's was still high when it
# was stopped, so it takes more steps to get as far.
_LONGER, _MIN_SHARE = 1.5, 0.1


class Rehearsal(NamedTuple):
    """What the real fit takes over. It fits for itself whatever is None or empty."""

    config: FitConfig
    sharpness: Sharpness | None
    adjustments: State


def rehearse(config: FitConfig, task: Task, context: FitContext, splitter: Splitter) -> Rehearsal:
    """Train each learner once without the latest rows. More rounds reuse the first rehearsal."""
    if previous := context.previous:
        sharpness = None if task.val else previous.ensemble.sharpness
        return Rehearsal(config, sharpness, previous.predictor.adjustments)
    if not config.holdout:
        return Rehearsal(config, None, {})
    trial = replace(config, n_rounds=len(config.learners), shrinkage=0.0, monitor=None)
    callback, worker, _ = run_rounds(trial, task, FitContext(context.seed, context.hardware))
    booster, ensemble = callback.booster, callback.ensemble.to(worker.device)
    if any(member.group is not None for member in booster.members):
        splitter.fold(task.train, 0, config.holdout)  # This adds the fold to the record.
    safe_steps = max(member.safe_steps for member in booster.members)
    needed = math.ceil(_LONGER * safe_steps + _MIN_SHARE * config.steps_per_round)
    config = replace(config, holdout=0.0, steps_per_round=min(config.steps_per_round, needed))
    sharpness = None if task.val else ensemble.sharpness
    return Rehearsal(config, sharpness, task.fit_held_out(booster, ensemble))
