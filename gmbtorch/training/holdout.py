"""Early stopping within a round, on rows that the member does not train on."""

import math

import torch
from torch import Tensor

from gmbtorch.boosting.averaging import WeightAverage
from gmbtorch.boosting.booster import LEAST_MEMBERS
from gmbtorch.members.spec import State, snapshot
from gmbtorch.model.calibration import calibrated_scores
from gmbtorch.training.module import BoostingModule

_MIN_ROWS = 5
_CALIBRATION_ROWS = 2048
_CHECKS_PER_ROUND = 12
_PATIENCE_CHECKS = 5


class Holdout:
    """Sets a fold aside, and tracks the member's weighted score on it.

    Three members in turn leave out the same fold, so that their median can be calibrated on it.
    The other members learn from those rows, and so none is wasted.

    Attributes:
        train_weights: `[n]`, the row `weights` without the fold.
    """

    def __init__(
        self, module: BoostingModule, weights: Tensor, share: float, seed: int, member: int
    ) -> None:
        self.module, self.fold = module, member // LEAST_MEMBERS
        self.inputs, barred = module.data.train.fold(self.fold, share, seed)
        self.rows = module.data.train.rows_of(self.inputs)
        self.weights = weights[self.rows]
        # With few rows, or most of the weight on these, the member needs them to train on.
        spared = bool(self.weights.any()) and float(weights[barred].sum()) < (1 + share) / 2
        self.active = len(self.rows) >= _MIN_ROWS and spared
        self.train_weights = weights.index_fill(0, barred, 0) if self.active else weights
        self.interval = max(1, module.data.steps_per_round // _CHECKS_PER_ROUND)
        self.average = WeightAverage(module.learner, span=self.interval)
        self.least_scores: Tensor | None = None
        self.best_state: State | None = None
        self.stale_checks = 0

    def after_step(self, steps: int) -> None:
        if not self.active:
            return
        self.average.update()
        steps_left = self.module.data.steps_per_round - steps
        if steps_left == 0:  # The learning rate has fallen to zero, so the weights have settled.
            self._check()
        elif steps_left % self.interval == 0:
            with self.average.applied():
                self._check()

    def _check(self) -> None:
        """Keep the learner's present state if it scores well, and stop once none has for long."""
        module, train = self.module, self.module.data.train
        points = module.points_on(train, self.inputs).to(module.device)
        y, weights = train.y[self.rows].to(module.device), self.weights.to(module.device)
        scores = weights * calibrated_scores(module.target, points, y, weights, _CALIBRATION_ROWS)
        scores = train.ranks.first(scores.cpu())
        excess = scores if self.least_scores is None else scores - self.least_scores
        if excess.isfinite().all() and (self.least_scores is None or excess.mean() < 0):
            self.least_scores, excess = scores, torch.zeros_like(scores)
        # The held-out score is noisy, and more steps usually help: a later state is preferred
        # unless it is worse than the best by more than half a standard error.
        if excess.mean() <= excess.std() / math.sqrt(len(excess)) / 2:
            self.best_state, self.stale_checks = snapshot(module.learner), 0
        else:
            self.stale_checks += 1
        module.assignment.finished = self.stale_checks >= _PATIENCE_CHECKS

    def restore_best(self) -> None:
        if self.best_state is not None:
            self.module.learner.load_state_dict(self.best_state)

    def unseen(self) -> tuple[int, Tensor] | None:
        """The fold's number, and the member's points on it."""
        if not self.active:
            return None
        return self.fold, self.module.points_on(self.module.data.train, self.inputs)
