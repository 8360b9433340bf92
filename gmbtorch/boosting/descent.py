"""One member's gradient descent: its loss, and when to stop. The optimiser is the caller's."""

import math
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.boosting.early_stopping import EarlyStopping
from gmbtorch.boosting.rounds import RoundSpec, TrainingRecord
from gmbtorch.boosting.weights import automatic_epsilon
from gmbtorch.data.batches import Batch
from gmbtorch.data.rows import subsample
from gmbtorch.maths.surrogates import surrogate_cost
from gmbtorch.members.stacking import stacked_outputs
from gmbtorch.model.calibration import calibrated_scores

_MAX_CHECKED_ROWS, _CALIBRATION_ROWS = 8192, 512
_AVERAGED_LOSSES = 32


class Descent:
    """Follows a round's member through its steps.

    Attributes:
        max_steps: The most that it may take.
        steps: How many it has taken.
        epsilon: The epsilon of the surrogate. While it is None, the member trains on the log
            surrogate, which needs none.
    """

    def __init__(self, booster: Booster, spec: RoundSpec, steps_per_round: int) -> None:
        self.booster, self.spec = booster, spec
        self.max_steps, self.steps = spec.length * steps_per_round, 0
        earlier = (r["epsilon"] for r in reversed(booster.history_before_block) if r["epsilon"])
        self.epsilon = booster.config.epsilon or next(earlier, None)
        self._losses: deque[Tensor] = deque(maxlen=_AVERAGED_LOSSES)  # They stay on the device.
        self.stopping = None
        if spec.needs_steps and spec.group is not None:
            learner, n_rows = spec.member.learner, len(spec.held_out) * booster.train.per_input
            self.stopping = EarlyStopping(learner, self._held_out_scores, self.max_steps, n_rows)

    @property
    def is_finished(self) -> bool:
        """Whether the member has had all its steps, or more would not help."""
        has_stopped = bool(self.stopping and self.stopping.should_stop)
        return not self.spec.needs_steps or has_stopped or self.steps >= self.max_steps

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean cost over the batch's rows and the learner's branches."""
        member, target = self.spec.member, self.booster.target
        if member.gives_cdf:
            return self.cost(member.branch_points(batch.x, target), batch.y)
        raw = member.learner(batch.x)
        return self.cost(target.head(raw, batch.drawn(target.rows_per_input)), batch.y, raw)

    def cost(self, points: Tensor, y: Tensor, raw: Tensor | None = None) -> Tensor:
        """Return the mean cost of the member's `points` `[rows, branches, d]`, and note it.

        `raw` is the learner's output that gave those points, if it has one.
        """
        cost = self._mean_cost(points, y)
        if not self.is_finished:
            self._losses.append(cost.detach())
        if raw is None or self.booster.config.surrogate != "log":
            return cost
        return cost + self.booster.target.output_loss(raw, y)

    def after_step(self) -> None:
        """Count a step of the optimiser, and check the member if that is due."""
        if self.is_finished:
            return
        self.steps += 1
        booster, spec = self.booster, self.spec
        if self.epsilon is None and booster.config.surrogate != "log":
            # The first member warms up on the log surrogate, until it can give an epsilon.
            if self.steps >= self.max_steps // 4:
                divergences = booster.errors(spec.member)[:, 0]
                self.epsilon = automatic_epsilon(divergences, spec.weights, booster.config.alpha)
        elif self.stopping:
            self.stopping.after_step(self.steps)

    def finish(self) -> None:
        """Give the member its best weights, and hand it back to the booster."""
        safe_steps = self.steps
        if self.stopping and self.stopping.best_state is not None:
            self.spec.member.learner.load_state_dict(self.stopping.best_state)
            safe_steps = self.stopping.safe_steps
        self.booster.admit(self.spec, TrainingRecord(self.steps, safe_steps, self._recent_loss()))

    def _recent_loss(self) -> float | None:
        loss = float(torch.stack([*self._losses]).float().mean()) if self._losses else math.nan
        return self.booster.worker.first(loss if math.isfinite(loss) else None)

    def _mean_cost(self, points: Tensor, y: Tensor) -> Tensor:
        target, geometry = self.booster.target, self.booster.geometry
        points = geometry.floored(points)
        surrogate = self.booster.config.surrogate
        if surrogate == "log" or self.epsilon is None:
            with torch.autocast(points.device.type, enabled=False):
                return target.log_loss(points, y, geometry)
        truth = target.encode(y).to(points.dtype)[:, None]
        return surrogate_cost(surrogate, geometry, truth, points, self.epsilon).mean()

    def _held_out_scores(self) -> Tensor:
        booster, spec, train = self.booster, self.spec, self.booster.train
        inputs = subsample(spec.held_out, _MAX_CHECKED_ROWS // train.per_input, seed=0)
        rows, device = train.rows_of(inputs), booster.worker.device
        points = booster.points(spec.member, train, inputs).to(device)
        y, weights = train.y[rows].to(device), spec.weights[rows].to(device)
        scores = weights * calibrated_scores(booster.target, points, y, weights, _CALIBRATION_ROWS)
        return booster.worker.first(scores.cpu())


def stacked_loss(descents: Sequence[Descent], batch: Batch) -> Tensor:
    """Return the sum of the losses of like members, with one pass of the learners and the head."""
    target, learners = descents[0].booster.target, [d.spec.member.learner for d in descents]
    raw = stacked_outputs(learners, batch.x.unflatten(0, (len(learners), -1)), shared_input=False)
    points = target.head(raw.flatten(0, 1), batch.drawn(target.rows_per_input))
    costs = map(Descent.cost, descents, points.chunk(len(raw)), batch.y.chunk(len(raw)), raw)
    return torch.stack(list(costs)).sum()
