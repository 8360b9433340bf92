"""The Lightning callback, which runs a `Booster`: one block of rounds in each epoch."""

import signal
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.boosting.config import BoostingConfig, check_rounds, resolve_rounds
from gmbtorch.boosting.descent import Descent
from gmbtorch.boosting.fingerprints import code_fingerprint
from gmbtorch.boosting.history import History
from gmbtorch.boosting.options import BoostingOptions
from gmbtorch.boosting.rounds import EarlierRounds
from gmbtorch.boosting.worker import Worker
from gmbtorch.model.calibration import Sharpness
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.training.module import BoostingModule
from gmbtorch.utils.docstrings import inherit_docs
from gmbtorch.utils.files import PathLike, atomic_write
from gmbtorch.utils.modules import State
from gmbtorch.utils.seeds import draw_seed
from gmbtorch.utils.serialisation import digest


@inherit_docs
@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedBoost(BoostingOptions, Callback):
    """Boosts a `BoostingModule` on `BoostingData`, within one `trainer.fit`.

    Args:
        checkpoint: A file to replace, atomically, after each epoch. Resume from it with
            `trainer.fit(..., ckpt_path=checkpoint, weights_only=True)`.
        first_members: An ensemble that was trained on the same rows with the same options, or the
            `state_dict` of each of its members. They are kept, and new rounds go on from them.
        discarded_rounds: How many more rounds that fit ran than it kept members. New rounds skip
            the seeds of those rounds, so that they do not train the same members again.
        sharpness: A calibration that an earlier fit found, to use in place of a new one.
        rehearsal_scores: For each learner, the out-of-fold score that such a fit found. The history
            gives it to members that leave out no rows.
        rounds_per_epoch: The most members of a block that train in one epoch. By default all do.
        config: Options that are already resolved, as an estimator passes them. They replace all
            the options that follow.

    Attributes:
        booster: The `Booster` that holds the rounds, once the fit has begun.
    """

    checkpoint: PathLike | None = None
    first_members: BoostedEnsemble | Sequence[State] = ()
    discarded_rounds: int = 0
    sharpness: Sharpness | None = None
    rehearsal_scores: Sequence[float | None] = ()
    rounds_per_epoch: int | None = None
    config: BoostingConfig | None = None

    def __post_init__(self) -> None:
        self._ensemble: BoostedEnsemble | None = None
        self._block: list[Descent] = []

    @property
    def ensemble(self) -> BoostedEnsemble:
        """The best ensemble so far, on the CPU. During a fit, reading it certifies it anew."""
        if not hasattr(self, "booster") or not self.history:
            raise RuntimeError("there is no ensemble before trainer.fit has finished a round")
        return self._ensemble or self.booster.ensemble()

    def prefix(self, n_members: int) -> BoostedEnsemble:
        """Return the first `n_members` as an ensemble, with its own calibration and certificate."""
        return self.booster.ensemble(n_members)

    @property
    def history(self) -> History:
        """A record of each finished round."""
        return self.booster.history

    @property
    def progress(self) -> float:
        """The number of finished rounds, with a share for each round that is under way."""
        return len(self.history) + sum(d.steps / d.max_steps for d in self._block)

    @property
    def stop_reason(self) -> str | None:
        """Why the rounds ended, or None while they go on."""
        by_trainer = f"the trainer stopped after {len(self.history)} rounds"
        return self.booster.stop_reason or (by_trainer if self._ensemble else None)

    @property
    def row_weights(self) -> Tensor:
        """`[n]`, summing to 1: the weights that the next member would train on."""
        return self.booster.row_weights

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if not isinstance(pl_module, BoostingModule):
            raise TypeError(f"GeoMedBoost needs a BoostingModule, got {type(pl_module).__name__}")
        if trainer.strategy.root_device.type == "mps":
            raise ValueError("Apple's MPS lacks float64: give the Trainer accelerator='cpu'")
        if "::" in str(self.checkpoint):  # Lightning would write to the part before it.
            raise ValueError(f"a checkpoint's path cannot hold '::', got {self.checkpoint}")
        target, data, learners = pl_module.target, pl_module.data, pl_module.learner_specs
        worker = Worker(trainer.strategy.root_device, trainer.global_rank, trainer.world_size)
        if len(set(sizes := worker.gather(len(data.train)))) > 1:
            raise ValueError(f"every process needs all the rows, but they have {sizes}")
        if (config := self.config) is None:
            check_rounds(self, target)
            seed = worker.first(draw_seed(self.random_state))
            config = resolve_rounds(self, target, len(learners), seed)
        data.loader.max_steps = config.head_start * data.steps_per_round  # Lightning reads it once.
        earlier = self._earlier_rounds(len(learners))
        self.booster = Booster(config, learners, target, data.train, data.val, worker, earlier)
        self._module, self._ensemble, self._block, self._fingerprint = pl_module, None, [], ""
        self._sigterm = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning does not restore `should_stop` from a checkpoint.
        trainer.should_stop = self.stop_reason is not None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning answers SIGTERM by exiting with status 0, as if the run had finished.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._sigterm)
            if trainer.received_sigterm:
                signal.raise_signal(signal.SIGTERM)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Hand the next members to the module, and their rows' weights to the data."""
        if self.stop_reason is not None:
            raise ValueError(f"the trainer's min_epochs or min_steps go on, but {self.stop_reason}")
        booster, data = self.booster, self._module.data
        specs = booster.next_block(self.rounds_per_epoch)
        self._block = [Descent(booster, spec, data.steps_per_round) for spec in specs]
        self._module.start_block(self._block)
        if trained := [descent.spec for descent in self._block if not descent.is_finished]:
            weights = [spec.training_weights for spec in trained]
            data.loader.draw_from(booster.train, weights, trained[0].seed)
            # The members are new modules, so they need a new optimiser and a new DDP wrapper.
            trainer.strategy.connect(pl_module)
            trainer.strategy.setup(trainer)
        else:  # Lightning would step a scheduler even in an epoch without training.
            trainer.lr_scheduler_configs.clear()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        for descent in self._block:
            descent.after_step()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Have the booster admit the members one by one, then log and write the checkpoint."""
        for descent in self._block:
            if self.stop_reason is None:
                descent.finish()
        self._block = []
        record = self.history[-1]
        numbers = {f"boost/{k}": float(v) for k, v in record.items() if isinstance(v, int | float)}
        with torch.device(pl_module.device):  # Lightning makes its counters on the default device.
            pl_module.log_dict(numbers, batch_size=1)
        trainer.should_stop |= self.stop_reason is not None
        if self.checkpoint is not None:
            # Every process takes part, and the first one writes.
            write = atomic_write if trainer.is_global_zero else nullcontext
            with write(Path(self.checkpoint).expanduser()) as scratch:
                trainer.save_checkpoint(scratch, weights_only=False)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._ensemble = self._finish() if self.history else None
        self.booster.leave_process_group()

    def state_dict(self) -> dict[str, Any]:
        state = self.booster.state_dict()
        return {"booster": state, "in_round": bool(self._block), "fit": self._fit_fingerprint()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["in_round"]:
            raise ValueError("this checkpoint is from within a round: resume from a round's end")
        if state_dict.get("fit") != self._fit_fingerprint():
            raise ValueError("the checkpoint is of another learner, surrogate, dataset or release")
        self.booster.load_state_dict(state_dict["booster"])

    def _finish(self) -> BoostedEnsemble:
        return self.ensemble

    def _earlier_rounds(self, n_learners: int) -> EarlierRounds:
        if isinstance(first := self.first_members, BoostedEnsemble):
            members = [(first.learners.index(m.spec), m.state_dict()) for m in first.members]
        else:
            members = [(number % n_learners, state) for number, state in enumerate(first)]
        return EarlierRounds(members, self.discarded_rounds, self.sharpness, self.rehearsal_scores)

    def _fit_fingerprint(self) -> str:
        if not self._fingerprint:
            booster, train = self.booster, self.booster.train
            code = code_fingerprint(booster.learners, train.example, booster.config.surrogate)
            self._fingerprint = digest(code, [train.y, train.weights])
        return self._fingerprint


class TrialBoost(GeoMedBoost):
    """Runs a pilot or a rehearsal, whose certificate no one would read."""

    def _finish(self) -> BoostedEnsemble:
        return self.booster.calibrated().cpu()


class RoundWatcher(Callback):
    """A callback that needs neither an epoch for each round, nor a call for each step."""
