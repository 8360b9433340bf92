"""The LightningModule that trains one member at a time."""

from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from gmbtorch.maths.geometry import Geometry
from gmbtorch.maths.surrogates import Surrogate, surrogate_cost
from gmbtorch.model.blueprint import Blueprint, fits_itself
from gmbtorch.model.learners import DEFAULT_LEARNER, LearnerFactory
from gmbtorch.model.targets import Target
from gmbtorch.training.checks import check_number
from gmbtorch.training.data import BoostingData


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
        learning_rate: AdamW's peak rate. A warm start uses a third of it.
        weight_decay: AdamW's.
    """

    assignment: Assignment
    blueprint: Blueprint
    learner: nn.Module

    def __init__(
        self,
        learner: str | LearnerFactory = DEFAULT_LEARNER,
        *,
        target: Target,
        learning_rate: float = 7e-3,
        weight_decay: float = 0.2,
    ) -> None:
        super().__init__()
        if not isinstance(target, Target):
            raise TypeError(f"target must be one of gmbtorch.targets, got {target!r}")
        check_number("learning_rate", learning_rate, above=0)
        check_number("weight_decay", weight_decay, least=0)
        self.blueprint = Blueprint.of(learner)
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
        sizes = {"in_features": example.shape[-1], "out_features": self.target.out_features}
        self.blueprint = Blueprint(self.blueprint.factory, self.blueprint.arguments | sizes)
        self.blueprint.check(example)
        self.learner = self.blueprint.build(example)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Called anew for each member. A round is one epoch, so schedule by step."""
        if fits_itself(self.learner):  # Lightning warns without an optimiser.
            return torch.optim.SGD([torch.zeros(1, device=self.device)])
        warm = hasattr(self, "assignment") and self.assignment.warm
        optimizer = torch.optim.AdamW(
            self.learner.parameters(),
            lr=self.learning_rate / (3 if warm else 1),
            betas=(0.9, 0.95),
            weight_decay=self.weight_decay,
            fused=True,
        )
        steps = self.data.steps_per_round
        ramp = max(1, steps // 20)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / ramp, (steps - step) / (steps - ramp + 1))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def forward(self, x: Tensor) -> Tensor:
        """The present member's points, `[batch, d]`."""
        return self.assignment.geometry.floored(self.target(self.learner(x)))

    def costs(self, x: Tensor, y: Tensor) -> Tensor:
        """Each row's surrogate cost, `[batch]`."""
        task, points = self.assignment, self(x)
        truth = self.target.encode(y).to(points.dtype)
        return surrogate_cost(task.surrogate, task.geometry, truth, points, task.epsilon)

    def divergences(self, x: Tensor, y: Tensor) -> Tensor:
        """Each row's divergence from the truth, `[batch]`, in float64."""
        return self.assignment.geometry.divergence(self.target.encode(y).double(), self(x).double())

    def fit_weighted(self, weights: Tensor) -> None:
        """Let a learner that fits itself do so, on all the rows at once."""
        x, y = (self.data.train.map(pick) for pick in (lambda x, _: x, lambda _, y: y))
        tensors = (x, self.target.for_learner(y), weights)
        self.learner.fit_weighted(*(tensor.to(self.device) for tensor in tensors))  # type: ignore[operator]
        self.assignment.finished = True

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if not hasattr(self, "assignment"):
            raise RuntimeError("a BoostingModule needs GeoMedBoost among the trainer's callbacks")
        return -1 if self.assignment.finished else None  # -1 ends the epoch.

    def training_step(self, batch: tuple[Tensor, Tensor, Tensor], batch_idx: int) -> Tensor:
        x, y, _ = batch
        return self.costs(x, y).mean()  # The rows were drawn by weight.
