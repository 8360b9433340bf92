"""Run the pilots that the hyperparameter search asks for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.boosting.descent import Descent
from gmbtorch.boosting.history import NoUsableMemberError
from gmbtorch.boosting.threaded import Training, train_in_threads
from gmbtorch.boosting.validation import OutOfFold
from gmbtorch.data.splits import Splitter
from gmbtorch.estimators.config import FitConfig, resolve
from gmbtorch.estimators.notes import Notes
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.running import run_trial, trains_in_threads
from gmbtorch.estimators.screening import related, ridge_error
from gmbtorch.estimators.task import FitContext, Task
from gmbtorch.estimators.trials import Trial
from gmbtorch.learners import NETWORKS
from gmbtorch.model.calibration import calibrated_scores
from gmbtorch.utils.threads import count_threads, map_in_threads

_TUNING_SHARE = 0.25
_MIN_STEPS = 100
_MAX_SCREENED_ROWS, _MAX_LINE_ROWS = 5000, 1000
_CALIBRATION_ROWS = 2048


@dataclass
class PilotRunner:
    """Scores pilots on the user's validation rows, or else on tuning rows that it sets aside."""

    task: Task
    splitter: Splitter
    context: FitContext
    notes: Notes

    def run(self, candidates: Sequence[EstimatorOptions]) -> Iterator[Trial]:
        """Yield each candidate's trial. With threads to spare, they all run at once."""
        configs = [self._config(options) for options in candidates]
        is_parallel = count_threads() > 1 and all(map(self._in_threads, configs))
        size = max(1, len(configs)) if is_parallel else 1
        for start in range(0, len(configs), size):
            block = configs[start : start + size]
            results = [self.notes.read(config) for config in block]
            wanted = [place for place, result in enumerate(results) if result is None]
            boosters = self._train([block[place] for place in wanted])
            for place, result in zip(wanted, map_in_threads(_score, boosters), strict=True):
                self.notes.write(block[place], result)
                results[place] = result
            for options, result in zip(candidates[start:], results, strict=False):
                yield Trial(options, *result)

    def related_features(self) -> list[int]:
        """Return the features that seem related to the target, on the rows that pilots train on."""
        train = self._pilot_task.train
        ((x, y),) = train.read([train.numbers(_MAX_SCREENED_ROWS)])
        return related(x, y, self.task.target)

    def unexplained_by_line(self) -> float:
        """Return the share of the target's variation that a ridge regression cannot predict."""
        ((x, y),) = self.task.train.read([self.task.train.numbers(_MAX_LINE_ROWS)])
        return ridge_error(x, y, self.task.target)

    def _config(self, options: EstimatorOptions) -> FitConfig:
        """A pilot trains the first built-in network among the learners for a third of the steps."""
        one_member = replace(
            options, n_rounds=1, start="fresh", shrinkage=0.0, geometry="auto", monitor=None
        )
        config = resolve(one_member, self.task.target, self.context.seed)
        network = next(spec for spec in config.learners if spec.factory in NETWORKS)
        steps = min(config.steps_per_round, max(config.steps_per_round // 3, _MIN_STEPS))
        return replace(
            config, learners=[network], steps_per_round=steps, calibrate=False, balance=False
        )

    def _in_threads(self, config: FitConfig) -> bool:
        return trains_in_threads(config, FitContext(self.context.seed, self.context.hardware))

    def _train(self, configs: list[FitConfig]) -> list[Booster | None]:
        """Return each pilot's booster, or None if its member diverged."""
        if not all(map(self._in_threads, configs)):
            return [self._train_in_lightning(config) for config in configs]
        task, trainings = self._pilot_task, []
        for config in configs:
            with torch.random.fork_rng(devices=[]):
                booster = Booster(config, config.learners, task.target, task.train, task.val)
                descent = Descent(booster, booster.next_block()[0], config.steps_per_round)
            rates = config.learning_rate, config.weight_decay
            trainings.append(Training(descent, config.batch_size, *rates))
        train_in_threads(trainings)
        descents = [training.descent for training in trainings]
        map_in_threads(Descent.finish, descents)
        return [descent.booster if descent.booster.members else None for descent in descents]

    def _train_in_lightning(self, config: FitConfig) -> Booster | None:
        try:
            callback, worker = run_trial(config, self._pilot_task, self.context)
        except NoUsableMemberError:
            return None
        callback.booster.worker = worker  # The processes must still agree on the pilot's score.
        return callback.booster

    @cached_property
    def _pilot_task(self) -> Task:
        if self.task.val:
            return self.task
        train, val = self.splitter.split(self.task.train, "tuning", _TUNING_SHARE)
        return self.task._replace(train=train, val=val)


def _score(booster: Booster | None) -> tuple[Tensor, float]:
    """Return a trial's `scores` and its `unexplained` share."""
    if booster is None:
        return torch.tensor([math.inf], device="cpu"), math.inf
    points, y, weights = cast(OutOfFold, booster.out_of_fold())
    target, truth = booster.target, booster.target.encode(y).double()

    def squared_error(guess: Tensor) -> Tensor:
        if target.is_ordered:  # A bin is seldom hit, however near the forecast is.
            return (weights @ target.calibration_loss(guess, truth)).square()
        return weights @ booster.geometry.divergence(truth, guess).square()

    left, total = squared_error(points.double()), squared_error((weights / weights.sum()) @ truth)
    scores = weights * calibrated_scores(target, points, y, weights, _CALIBRATION_ROWS)
    return booster.worker.first((scores.cpu(), float(left / total)))
