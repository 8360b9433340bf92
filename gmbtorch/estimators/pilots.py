"""Run the pilots that the hyperparameter search asks for."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import torch

from gmbtorch.boosting.history import NoUsableMemberError
from gmbtorch.boosting.validation import OutOfFold
from gmbtorch.data.splits import Splitter
from gmbtorch.estimators.config import resolve
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.running import run_rounds
from gmbtorch.estimators.screening import related, ridge_error
from gmbtorch.estimators.task import FitContext, Task
from gmbtorch.estimators.tuning import Trial
from gmbtorch.learners import NETWORKS
from gmbtorch.model.calibration import calibrated_scores

_TUNING_SHARE = 0.25
_MIN_STEPS = 150
_MAX_SCREENED_ROWS = 5000


@dataclass
class PilotRunner:
    """Scores pilots on the user's validation rows, or else on tuning rows that it sets aside."""

    task: Task
    splitter: Splitter
    context: FitContext

    def run(self, options: EstimatorOptions) -> Trial:
        """Train the first built-in network among the learners for a third of the steps."""
        task, context = self._pilot_task, FitContext(self.context.seed, self.context.hardware)
        one_member = replace(options, n_rounds=1, shrinkage=0.0, geometry="auto", monitor=None)
        config = resolve(one_member, task.target, context.seed)
        network = next(spec for spec in config.learners if spec.factory in NETWORKS)
        steps = min(config.steps_per_round, max(config.steps_per_round // 3, _MIN_STEPS))
        config = replace(
            config, learners=[network], steps_per_round=steps, calibrate=False, balance=False
        )
        try:
            callback, worker, _ = run_rounds(config, task, context)
        except NoUsableMemberError:
            return Trial(options, torch.tensor([math.inf], device="cpu"), math.inf)
        booster = callback.booster
        points, y, weights = cast(OutOfFold, booster.out_of_fold())
        truth = booster.target.encode(y).double()
        left, total = (
            weights @ booster.geometry.divergence(truth, guess.double()).square()
            for guess in (points, (weights / weights.sum()) @ truth)
        )
        scores = weights * calibrated_scores(booster.target, points, y, weights)
        return Trial(options, *worker.first((scores.cpu(), float(left / total))))

    def related_features(self) -> list[int]:
        """Return the features that seem related to the target, on the rows that pilots train on."""
        train = self._pilot_task.train
        ((x, y),) = train.read([train.numbers(_MAX_SCREENED_ROWS)])
        return related(x, y, self.task.target)

    def unexplained_by_line(self) -> float:
        """Return the share of the target's variation that a ridge regression cannot predict."""
        ((x, y),) = self.task.train.read([self.task.train.numbers()])
        return ridge_error(x, y, self.task.target)

    @cached_property
    def _pilot_task(self) -> Task:
        if self.task.val:
            return self.task
        train, val = self.splitter.split(self.task.train, "tuning", _TUNING_SHARE)
        return self.task._replace(train=train, val=val)
