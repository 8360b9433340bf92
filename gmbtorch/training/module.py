"""The LightningModule that trains one member at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from gmbtorch.boosting.decay import split_by_decay
from gmbtorch.boosting.soap import Soap
from gmbtorch.learners import DEFAULT_LEARNER, LearnerFactory
from gmbtorch.maths.geometry import Geometry
from gmbtorch.maths.surrogates import Surrogate, surrogate_cost
from gmbtorch.members.spec import LearnerSpec, evaluating, fits_itself
from gmbtorch.targets import Target
from gmbtorch.training.data import BoostingData
from gmbtorch.training.rows import Rows
from gmbtorch.utils.checks import check_number


@dataclass
class Assignment:
    """What the callback asks of the present member.

    Attributes:
        warm: Whether the member starts from the previous one.
        finished: Set when more steps would not help.
    """

    geometry: Geometry
    surrogate: str | Surrogate
    epsilon: float
    warm: bool
    finished: bool = False


class BoostingModule(LightningModule):
    """Trains a learner on the weighted surrogate. Override `configure_optimizers` to taste.

    Args:
        learner: Makes a module from `in_features` and `out_features`, or names a built-in one.
        target: The kind of `y`, from `gmbtorch.targets`.
        learning_rate: The peak rate. A warm start uses a third of it.
        weight_decay: As in AdamW, for matrices; not for gains or biases.
    """

    assignment: Assignment
    blueprint: LearnerSpec
    learner: nn.Module

    def __init__(
        self,
        learner: str | LearnerFactory = DEFAULT_LEARNER,
        *,
        target: Target,
        learning_rate: float = 0.012,
        weight_decay: float = 0.2,
    ) -> None:
        super().__init__()
        if not isinstance(target, Target):
            raise TypeError(f"target must be one of gmbtorch.targets, got {target!r}")
        check_number("learning_rate", learning_rate, above=0)
        check_number("weight_decay", weight_decay, least=0)
        self.blueprint = LearnerSpec.of(learner)
        self.target = target
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    @property
    def data(self) -> BoostingData:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, BoostingData):
            raise TypeError("pass the data as trainer.fit(module, datamodule=BoostingData(...))")
        return data

    def configure_model(self) -> None:
        example = self.data.train.example()
        self.blueprint = self.blueprint.sized(example, self.target.out_features)
        self.blueprint.check(example)
        self.learner = self.blueprint.build(example)
        if fits_itself(self.learner) and self.trainer.world_size > 1:
            raise ValueError(
                "a learner with fit_weighted takes all the rows at once: set devices=1"
            )

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Called anew for each member. A round is one epoch, so schedule by step."""
        task = getattr(self, "assignment", None)
        if fits_itself(self.learner) or (task and task.finished):
            # No step will be taken, but Lightning warns without an optimiser.
            return torch.optim.SGD([torch.zeros(1, device=self.device)])
        warm = task and task.warm
        weights, others = split_by_decay(self.learner)
        groups: list[dict[str, Any]] = [{"params": weights}, {"params": others, "weight_decay": 0}]
        optimizer = Soap(groups, self.learning_rate / (3 if warm else 1), self.weight_decay)
        steps = self.data.steps_per_round
        ramp = max(1, steps // 20)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / ramp, (steps - step) / (steps - ramp + 1))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def forward(self, x: Tensor) -> Tensor:
        """The present member's points, `[batch, d]`."""
        return self.assignment.geometry.floored(self.target.member_points(self.learner(x)))

    def points_on(self, rows: Rows, subset: Tensor | None = None) -> Tensor:
        """Its points in eval mode, on the CPU, for all the `rows` or a `subset` of inputs."""
        return self.evaluate(lambda x, _: self(x), rows, subset)

    def evaluate(
        self, function: Callable[[Tensor, Tensor], Tensor], rows: Rows, subset: Tensor | None = None
    ) -> Tensor:
        """`rows.map` in eval mode, with the same member in every process."""
        with evaluating(self):
            rows.ranks.share_buffers(self.learner)
            return rows.map(function, self.device, subset)

    def costs(self, x: Tensor, y: Tensor) -> Tensor:
        """Each row's surrogate cost, `[batch]`."""
        return self._branch_costs(self(x)[:, None], y)[:, 0]

    def divergences(self, x: Tensor, y: Tensor) -> Tensor:
        """Each row's divergence from the truth, `[batch]`, in float64."""
        return self.assignment.geometry.divergence(self.target.encode(y).double(), self(x).double())

    def fit_weighted(self, weights: Tensor) -> None:
        """Let a learner that fits itself do so, on all the rows at once."""
        rows = self.data.train
        tensors = (rows.map(lambda x, _: x), self.target.for_learner(rows.y), weights)
        self.learner.fit_weighted(*(tensor.to(self.device) for tensor in tensors))  # type: ignore[operator]
        self.assignment.finished = True

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if not hasattr(self, "assignment"):
            raise RuntimeError("a BoostingModule needs GeoMedBoost among the trainer's callbacks")
        return -1 if self.assignment.finished else None  # -1 ends the epoch.

    def training_step(self, batch: tuple[Tensor, Tensor, Tensor], batch_idx: int) -> Tensor:
        """The mean cost over rows and branches. The rows were drawn by weight."""
        (x, y, index), task = batch, self.assignment
        raw = self.target.branches(self.learner(x))
        if self.target.rows_per_input > 1:
            raw = raw.index_select(0, self.data.batches.positions(index, len(x)))
        points = task.geometry.floored(self.target(raw))
        if task.surrogate == "log":
            with torch.autocast(x.device.type, enabled=False):
                return self.target.log_loss(points, y, task.geometry)
        return self._branch_costs(points, y).mean()

    def _branch_costs(self, points: Tensor, y: Tensor) -> Tensor:
        """`[batch, branches]`, from `points` `[batch, branches, d]`."""
        task, truth = self.assignment, self.target.encode(y).to(points.dtype)[:, None]
        return surrogate_cost(task.surrogate, task.geometry, truth, points, task.epsilon)
