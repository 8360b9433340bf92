"""The LightningModule, which takes the gradient steps of each block of members."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from gmbtorch.boosting.descent import Descent, stacked_loss
from gmbtorch.boosting.optimiser import default_optimiser
from gmbtorch.boosting.options import Auto
from gmbtorch.boosting.rates import DEFAULT_RATE, default_rate
from gmbtorch.boosting.threaded import Training, train_in_threads
from gmbtorch.data.batches import Batch
from gmbtorch.learners import DEFAULT_LEARNER
from gmbtorch.members.member import Member
from gmbtorch.members.spec import Learners, LearnerSpec, as_specs
from gmbtorch.members.stacking import can_stack
from gmbtorch.targets import Target
from gmbtorch.training.data import BoostingData
from gmbtorch.utils.checks import check_number


class BoostingModule(LightningModule):
    """Trains the members that `GeoMedBoost` hands it. `configure_optimizers` may be overridden.

    Args:
        learner: A module class that takes `in_features` and `out_features`, the name of a built-in
            learner, or a list of these for the rounds to take in turn.
        target: The kind of `y`, from `gmbtorch.targets`.
        learning_rate: The peak rate. "auto" is 0.012, or less for a head on the large features of
            a frozen network.
        weight_decay: As in AdamW. It applies to matrices, but not to gains or biases.

    Attributes:
        learner: The module that is being trained; in a block of several, a `ModuleList` of them.
    """

    learner: nn.Module

    def __init__(
        self,
        learner: Learners | Sequence[LearnerSpec] = DEFAULT_LEARNER,
        *,
        target: Target,
        learning_rate: float | Auto = "auto",
        weight_decay: float = 0.2,
    ) -> None:
        super().__init__()
        if not isinstance(target, Target):
            raise TypeError(f"target must be one of gmbtorch.targets, got {target!r}")
        self._chooses_rate = learning_rate == "auto"
        rate = DEFAULT_RATE if learning_rate == "auto" else learning_rate
        check_number("learning_rate", rate, above=0)
        check_number("weight_decay", weight_decay, least=0)
        self.learner_specs, self.target = as_specs(learner), target
        self.learning_rate, self.weight_decay = rate, weight_decay
        self._block: Sequence[Descent] = ()

    @property
    def data(self) -> BoostingData:
        """The data module of the fit."""
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, BoostingData):
            raise TypeError("pass the data as trainer.fit(module, datamodule=BoostingData(...))")
        return data

    def start_block(self, block: Sequence[Descent]) -> None:
        """Train these members from now on. The trainer's strategy must then be set up again."""
        self._block = block
        self._hold([descent.spec.member for descent in block])

    def configure_model(self) -> None:
        """Hold an untrained learner until the first round, for Lightning to wrap and summarise."""
        example = self.data.train.example
        specs = [spec.sized(example, self.target.out_features) for spec in self.learner_specs]
        if self._chooses_rate:
            self.learning_rate = default_rate(self.learner_specs, example, self.target.out_features)
        self._block = ()
        self._hold([Member.create(spec, example) for spec in specs])

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Make the optimiser. This is called again for each epoch, so schedule by step."""
        rate, steps = self.learning_rate, self.data.steps_per_round
        if self._block:  # Its members are alike in these.
            rate, steps = rate * self._block[0].spec.rate_share, self._block[0].max_steps
        optimizer, schedule = default_optimiser(
            self.learner, rate, self.weight_decay, steps, self._stacks
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if not self._block:
            raise RuntimeError("a BoostingModule needs GeoMedBoost among the trainer's callbacks")
        return -1 if all(descent.is_finished for descent in self._block) else None  # -1 ends it.

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the sum of the members' losses, each on its own part of the batch."""
        trained = [descent for descent in self._block if descent.spec.needs_steps]
        if self._stacks:
            loss = stacked_loss(trained, batch)
        else:
            first, *others = map(Descent.loss, trained, batch.chunk(len(trained)))
            loss = sum(others, start=first)
        if self.logger:
            with torch.device(self.device):  # Lightning makes its counters on the default device.
                self.log("train_loss", loss.detach() / len(trained), batch_size=1)
        return loss

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Each round makes its own learner and optimiser, so the last round's are of no use.
        checkpoint.update(state_dict=self.state_dict(), optimizer_states=[], lr_schedulers=[])

    @property
    def _stacks(self) -> bool:
        """Whether the block's members run as one. Only on a GPU is that faster."""
        members = [descent.spec.member for descent in self._block]
        return self.device.type != "cpu" and len(members) > 1 and can_stack(members)

    def _hold(self, members: list[Member]) -> None:
        learners = [member.learner for member in members]
        self.learner = learners[0] if len(learners) == 1 else nn.ModuleList(learners)


class ThreadedModule(BoostingModule):
    """Trains built-in learners on a CPU's threads as a block starts, leaving Lightning no steps."""

    def start_block(self, block: Sequence[Descent]) -> None:
        super().start_block(block)
        if self.device.type == "cpu":
            settings = self.data.batch_size, self.learning_rate, self.weight_decay
            train_in_threads([Training(descent, *settings) for descent in block])
