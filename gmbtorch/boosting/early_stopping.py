"""Early stopping within a round, by the member's score on rows that it does not train on."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gmbtorch.boosting.averaging import WeightAverage
from gmbtorch.utils.modules import State, snapshot

# A tiny table is memorised within a few steps, so its best moment is easier to miss.
_CHECKS_PER_ROUND, _CHECKS_ON_FEW_ROWS, _FEW_ROWS = 8, 12, 20
_PATIENCE = 0.4  # The share of a round's checks that may fail in a row.
_HARMLESS_EXCESS = 0.01


class EarlyStopping:
    """Scores a learner at intervals, and remembers its best weights.

    Args:
        score: Returns the learner's present score `[n]` on each held-out row. Lower is better.
        max_steps: The steps of a whole round.
        n_rows: How many rows are held out.

    Attributes:
        safe_steps: The most steps after which the score was within 1% of the best.
    """

    def __init__(
        self, learner: nn.Module, score: Callable[[], Tensor], max_steps: int, n_rows: int
    ) -> None:
        self.learner, self.score, self.max_steps = learner, score, max_steps
        n_checks = _CHECKS_ON_FEW_ROWS if n_rows < _FEW_ROWS else _CHECKS_PER_ROUND
        self.interval, self.patience = max(1, max_steps // n_checks), round(_PATIENCE * n_checks)
        self.average = WeightAverage(learner, span=self.interval)
        self.best_scores: Tensor | None = None
        self.best_state: State | None = None
        self.safe_steps = self.stale_checks = 0

    @property
    def should_stop(self) -> bool:
        return self.stale_checks >= self.patience

    def after_step(self, steps: int) -> None:
        """Take note of the learner after its step number `steps`, counted from 1."""
        self.average.update()
        if steps == self.max_steps:
            # The learning rate has fallen to zero, so no average is needed.
            self._check(steps)
        elif (self.max_steps - steps) % self.interval == 0:
            with self.average.applied():
                self._check(steps)

    def _check(self, steps: int) -> None:
        scores = self.score()
        excess = scores if self.best_scores is None else scores - self.best_scores
        if excess.isfinite().all() and (self.best_scores is None or excess.mean() < 0):
            self.best_scores, excess = scores, torch.zeros_like(scores)
        # The held-out score is noisy, and more steps usually help. So a later state is preferred,
        # unless it is worse than the best by more than half a standard error.
        if excess.mean() <= excess.std() / math.sqrt(len(excess)) / 2:
            self.best_state, self.stale_checks = snapshot(self.learner), 0
        else:
            self.stale_checks += 1
        if not self.stale_checks or excess.mean() <= _HARMLESS_EXCESS * scores.mean().abs():
            self.safe_steps = steps
