"""Early stopping within a round, on rows that the member does not train on."""

import math

import torch
from torch import Tensor

from gmbtorch.model.blueprint import State, evaluating, snapshot
from gmbtorch.training.module import BoostingModule

_LEAST_ROWS = 5
_MOST_ROWS = 4096
_CHECKS_PER_ROUND = 25
_PATIENCE_CHECKS = 10


class Holdout:
    """Sets a random `share` of the rows aside, and tracks the module's weighted loss on them.

    Attributes:
        train_weights: `[n]`, the row `weights` without those rows.
    """

    def __init__(self, module: BoostingModule, weights: Tensor, share: float) -> None:
        self.module = module
        size = min(int(share * len(weights)), _MOST_ROWS)
        self.rows = torch.randperm(len(weights), device="cpu")[:size]
        self.weights = weights[self.rows]
        # With few rows, or most of the weight on these, the member needs them to train on.
        self.active = size >= _LEAST_ROWS and 0 < float(self.weights.sum()) < (1 + share) / 2
        self.train_weights = weights.index_fill(0, self.rows, 0) if self.active else weights
        self.interval = max(1, module.data.steps_per_round // _CHECKS_PER_ROUND)
        self.least_costs: Tensor | None = None
        self.best_state: State | None = None
        self.stale_checks = 0

    def after_step(self, steps: int) -> None:
        module = self.module
        if not self.active or (module.data.steps_per_round - steps) % self.interval:
            return
        with evaluating(module):
            costs = self.weights * module.data.train.map(module.costs, module.device, self.rows)
        excess = costs if self.least_costs is None else costs - self.least_costs
        if excess.isfinite().all() and (self.least_costs is None or excess.mean() < 0):
            self.least_costs, excess = costs, torch.zeros_like(costs)
        # The held-out loss is noisy, and more steps usually help: a later state is preferred
        # unless it is worse than the best by more than half a standard error.
        if excess.mean() <= excess.std() / math.sqrt(len(excess)) / 2:
            self.best_state, self.stale_checks = snapshot(module.learner), 0
        else:
            self.stale_checks += 1
        module.assignment.finished = self.stale_checks >= _PATIENCE_CHECKS

    def restore_best(self) -> None:
        if self.best_state is not None:
            self.module.learner.load_state_dict(self.best_state)
