"""The callback that runs the boosting rounds: one round in each of Lightning's epochs."""

import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from gmbtorch.boosting.booster import Ledger, Verdict
from gmbtorch.boosting.fingerprints import code_fingerprint
from gmbtorch.boosting.options import BoostingOptions
from gmbtorch.boosting.worker import Ranks
from gmbtorch.maths.geometry import get_geometry
from gmbtorch.members.spec import State, fits_itself, snapshot
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.training.assembly import assemble
from gmbtorch.training.holdout import Holdout
from gmbtorch.training.module import Assignment, BoostingModule
from gmbtorch.training.validation import Evidence, Forecasts
from gmbtorch.utils.files import PathLike, atomic_write
from gmbtorch.utils.seeds import round_seed, seed_generators
from gmbtorch.utils.serialisation import digest


@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedBoost(BoostingOptions, Callback):
    """Boosts a `BoostingModule` on `BoostingData`, within one `trainer.fit`.

    It takes the `BoostingOptions`. Afterwards `ensemble`, `history` and `stop_reason` hold the
    result.

    Args:
        checkpoint: A file to replace, atomically, at each round's end. Resume from it with
            `trainer.fit(..., ckpt_path=checkpoint, weights_only=True)`.
        first_members: The `state_dict`s of members that were trained on these rows, with these
            options. Their rounds take no steps, and later rounds go on from them.
        discarded_rounds: How many more rounds their fit had run, whose members it did not keep.
            New rounds skip those rounds' seeds, so as not to train the same members again.
    """

    checkpoint: PathLike | None = None
    first_members: Sequence[State] = ()
    discarded_rounds: int = 0

    def __post_init__(self) -> None:
        self._ensemble: BoostedEnsemble | None = None
        self._in_round = self._warming_up = False

    @property
    def ensemble(self) -> BoostedEnsemble:
        """The best prefix of the members so far, on the CPU."""
        if self._ensemble is None:
            if not hasattr(self, "_ledger") or not self.history:
                raise RuntimeError("there is no ensemble before trainer.fit has finished a round")
            if (best := self._ledger.best_round()) is None:
                raise self._ledger.failure(self._resolved.alpha)
            self._ensemble = self.prefix(best["members"])
        return self._ensemble

    def prefix(self, n_members: int) -> BoostedEnsemble:
        """The first `n_members` members as an ensemble, with its own certificate."""
        if not 1 <= n_members <= (most := len(self._ledger.states)):
            raise ValueError(f"n_members must be from 1 to {most}, got {n_members}")
        sharpness = self._evidence().sharpness(n_members)
        return assemble(
            self._ledger, n_members, self._module, self._data, self._resolved, self.gamma, sharpness
        )

    def unseen_forecasts(self) -> Forecasts | None:
        """The ensemble's medians for rows that their members did not train on, if there are any."""
        return self._evidence().forecasts(len(self.ensemble.votes))

    @property
    def history(self) -> list[dict[str, Any]]:
        """A record for each finished round."""
        return self._ledger.history

    @property
    def stop_reason(self) -> str | None:
        return self._ledger.stop_reason

    @property
    def row_weights(self) -> Tensor:
        """`[n]`, summing to 1: the weights that the next member would train on."""
        return self._ledger.log_weights.exp()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if not isinstance(pl_module, BoostingModule):
            raise TypeError(f"GeoMedBoost needs a BoostingModule, got {type(pl_module).__name__}")
        if trainer.strategy.root_device.type == "mps":
            raise ValueError("Apple's MPS lacks float64: give the Trainer accelerator='cpu'")
        if "::" in str(self.checkpoint):  # Lightning would write to the part before it.
            raise ValueError(f"a checkpoint's path cannot hold '::', got {self.checkpoint}")
        target, data = pl_module.target, pl_module.data
        self._resolved = self.resolve(target)
        self._module, self._data, self._ensemble = pl_module, data, None
        self._known_fingerprint: str | None = None
        self._ranks = ranks = Ranks(trainer.global_rank, trainer.world_size)
        seeds, sizes = zip(*ranks.gather((self.draw_seed(), len(data.train))), strict=True)
        if len(set(sizes)) > 1:
            raise ValueError(f"every process needs all the rows, but they have {list(sizes)}")
        for rows in data.parts:
            rows.ranks = ranks
            rows.check(target)
        self._sigterm = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
        self._ledger = Ledger(seeds[0], data.train.weights.log().log_softmax(0))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for rows in self._data.parts:
            rows.keep_on(pl_module.device)
        # Lightning does not restore `should_stop` with a checkpoint.
        trainer.should_stop = self.stop_reason is not None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning answers SIGTERM by exiting with status 0, as if the run had finished.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._sigterm)
            if trainer.received_sigterm:
                signal.raise_signal(signal.SIGTERM)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Reset the learner and its optimiser, and hand over the row weights."""
        if self.stop_reason is not None:
            raise ValueError(f"the trainer's min_epochs or min_steps go on, but {self.stop_reason}")
        module, ledger = self._module, self._ledger
        round_index = len(self.history) + self.discarded_rounds
        seed_generators(round_seed(ledger.seed, round_index), module.device)
        warm = self.start == "warm" and bool(ledger.states)
        if warm:
            module.learner.load_state_dict(ledger.states[-1])
        else:
            fresh = module.blueprint.build(module.data.train.example())
            module.learner.load_state_dict(fresh.state_dict())

        if rank := self._ranks.rank:  # The same weights, but batches and dropout of its own.
            seed_generators(round_seed(ledger.seed + rank, round_index), module.device)
        module.assignment = self._assign(warm)
        if len(self.history) < len(self.first_members):
            module.learner.load_state_dict(self.first_members[len(self.history)])
            module.assignment.finished = True
        elif fits_itself(module.learner):
            module.fit_weighted(self.row_weights)
        # A warm member has already seen every row, so none could tell it when to stop.
        share = 0 if warm or fits_itself(module.learner) else self.holdout
        self._holdout = Holdout(module, self.row_weights, share, ledger.seed, len(ledger.states))
        self._data.batches.weights = self._holdout.train_weights
        module.zero_grad()
        trainer.strategy.setup_optimizers(trainer)
        self._steps, self._in_round = 0, True

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._steps += 1
        if not self._warming_up:
            self._holdout.after_step(self._steps)
        elif self._steps >= self._module.data.steps_per_round // 4:
            task = self._module.assignment
            divergences = self._score_rows(self._module.divergences)
            task.epsilon = self._ledger.automatic_epsilon(divergences, self._resolved.alpha)
            task.surrogate, self._warming_up = self.surrogate, False

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Score the member, reweight the rows, and record the round."""
        self._holdout.restore_best()
        ledger = self._ledger
        verdict = self._admit_member()
        record = {
            "round": len(self.history) + 1,
            **verdict._asdict(),
            "members": len(ledger.states),
            "train_steps": self._steps,
            "effective_rows": float(1 / self.row_weights.square().sum()),
            "product_bound": ledger.product_bound(),
            "validation_score": None,
        }
        ledger.history.append(record)
        if verdict.usable and self._data.val and self._resolved.monitor:
            record["validation_score"] = self._evidence().score(len(ledger.states))
        ledger.stop_reason = ledger.reason_to_stop(self._resolved)
        self._ensemble, self._in_round = None, False

        numbers = {k: float(v) for k, v in record.items() if isinstance(v, int | float)}
        with torch.device(pl_module.device):  # Lightning makes its counters on the default one.
            pl_module.log_dict(
                {f"boost/{name}": value for name, value in numbers.items()}, batch_size=1
            )
        trainer.should_stop |= ledger.stop_reason is not None
        if self.checkpoint is not None:
            # Every process takes part, and the first one writes.
            write = atomic_write if trainer.is_global_zero else nullcontext
            with write(Path(self.checkpoint).expanduser()) as scratch:
                trainer.save_checkpoint(scratch, weights_only=False)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._ledger.stop_reason is None:
            self._ledger.stop_reason = f"the trainer stopped after {len(self.history)} rounds"
        if self.history:  # A finished run that is resumed has not trained.
            self._ensemble = self.ensemble
        for rows in self._data.parts:  # From now on, one process may ask for a prefix alone.
            rows.ranks = Ranks()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Certify while the module is still on its device, and fail if no member was usable.
        self._ensemble = self.ensemble if self.history else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "ledger": vars(self._ledger),
            "in_round": self._in_round,
            "fit": self._fingerprint(),
        }

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Each round makes its own optimiser, so the last round's is of no use, and may not fit.
        checkpoint.update(optimizer_states=[], lr_schedulers=[])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["in_round"]:
            raise ValueError("this checkpoint is from within a round: resume from a round's end")
        ledger = Ledger(**state_dict["ledger"])
        saved, given = len(ledger.log_weights), len(self._ledger.log_weights)
        if saved != given:
            raise ValueError(f"the checkpoint is of {saved} rows, but the data have {given}")
        if state_dict.get("fit") not in (None, self._fingerprint()):
            raise ValueError("the checkpoint is of another learner, surrogate or targets")
        ledger.stop_reason = ledger.reason_to_stop(self._resolved)
        self._ledger = ledger

    def _fingerprint(self) -> str:
        if self._known_fingerprint is None:
            train = self._data.train
            with torch.random.fork_rng(devices=[]):  # A dataset may draw random numbers.
                code = code_fingerprint(self._module.blueprint, train.example(), self.surrogate)
            self._known_fingerprint = digest(code, [train.y, train.weights])
        return self._known_fingerprint

    def _assign(self, warm: bool) -> Assignment:
        geometry = get_geometry(self._resolved.geometry)
        epsilon = self._resolved.epsilon or self._ledger.last_epsilon()
        # The log surrogate only scales with epsilon, so it trains at 1 in every round. The others
        # warm up on it until there is an epsilon.
        self._warming_up = epsilon is None and self.surrogate != "log"
        if epsilon is None or self.surrogate == "log":
            return Assignment(geometry, "log", 1.0, warm)
        return Assignment(geometry, self.surrogate, epsilon, warm)

    def _score_rows(self, per_row: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return self._module.evaluate(per_row, self._data.train).double()

    def _evidence(self) -> Evidence:
        return Evidence(self._ledger, self._module, self._data, self.holdout, self._resolved)

    def _admit_member(self) -> Verdict:
        """Take the learner's step, and freeze it if it is usable."""
        module, ledger, val = self._module, self._ledger, self._module.data.val
        if val:
            points = module.points_on(val, self._evidence().validation_inputs)
            if not points.isfinite().all():
                return Verdict("diverged")

        costs = None
        if self.reweighting == "surrogate":
            module.assignment.epsilon = float(self.epsilon)
            costs = self._score_rows(module.costs).clamp_max(1)
        verdict = ledger.reweight(self._score_rows(module.divergences), costs, self._resolved)
        if verdict.usable:
            ledger.states.append(snapshot(module.learner))
            ledger.unseen.append(self._holdout.unseen())
            if val:
                ledger.validation_points.append(points)
        return verdict
