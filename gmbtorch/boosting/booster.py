"""The boosting rounds, free of any training framework."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gmbtorch.boosting.balancing import balance
from gmbtorch.boosting.certification import certify
from gmbtorch.boosting.config import BoostingConfig
from gmbtorch.boosting.history import History, best_round, failure, reason_to_stop
from gmbtorch.boosting.rounds import EarlierRounds, MemberRecord, RoundSpec, TrainingRecord
from gmbtorch.boosting.validation import OutOfFold, validation_score
from gmbtorch.boosting.weights import KEPT, Errors, RoundResult, RowWeights
from gmbtorch.boosting.worker import Worker
from gmbtorch.data.rows import Rows, subsample
from gmbtorch.data.splits import MIN_HELD_OUT_ROWS, Fold, Splitter
from gmbtorch.maths.certificate import Claim
from gmbtorch.maths.geometry import get_geometry
from gmbtorch.maths.median import geometric_median
from gmbtorch.maths.steps import votes_from_steps
from gmbtorch.maths.surrogates import surrogate_cost
from gmbtorch.members.conformance import checked_member
from gmbtorch.members.member import Member
from gmbtorch.members.spec import LearnerSpec
from gmbtorch.model.calibration import fit_calibration
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.targets import Target
from gmbtorch.utils.modules import evaluating, snapshot
from gmbtorch.utils.seeds import draw_seed, round_seed, seed_generators

_MAX_STORED_NUMBERS = 2**26  # 256 MiB, for all the members' points on the validation rows.
_MAX_SCORED_ROWS = 2048


class Booster:
    """Runs the paper's Algorithm 1, and holds all that the rounds have produced.

    The caller does the gradient descent, in any way that it likes:

        while not booster.stop_reason:
            for spec in booster.next_block():
                ...  # If `spec.needs_steps`, train `spec.member` on `spec.training_weights`.
                booster.admit(spec)
        ensemble = booster.ensemble()

    Attributes:
        learners: The rounds take these in turn.
        members: A record of each member that was admitted.
        history: A record of each round, also of those that gave no member.
        row_weights: `[n]`, summing to 1: the weights that the next member would train on.
    """

    def __init__(
        self,
        config: BoostingConfig,
        learners: Sequence[LearnerSpec],
        target: Target,
        train: Rows,
        val: Rows | None = None,
        worker: Worker | None = None,
        earlier: EarlierRounds | None = None,
    ) -> None:
        self.config, self.geometry = config, get_geometry(config.geometry)
        self.worker, self.earlier = worker or Worker(), earlier or EarlierRounds()
        self.target = copy.deepcopy(target).to(self.worker.device)
        self.learners = [spec.sized(train.example, target.out_features) for spec in learners]
        self.train, self.val = train.to(self.worker.device), None
        target.check(self.train.y)
        if val:
            limit = _MAX_STORED_NUMBERS // (val.per_input * target.d * config.n_rounds)
            self.val = val.take(val.numbers(limit)).to(self.worker.device)
            target.check(self.val.y)
        self._check_learners()
        log_weights = train.weights.log().log_softmax(0)
        self.weights = RowWeights(self._certifiable_weights().log().log_softmax(0), log_weights)
        self.row_weights = log_weights.exp()
        self.members: list[MemberRecord] = []
        self.history: History = []

    @property
    def stop_reason(self) -> str | None:
        """Why no further round should run, or None if one should."""
        return reason_to_stop(self.history, self.config)

    @property
    def history_before_block(self) -> History:
        """The rounds that a new member may depend on. Those of its block may train beside it."""
        done = len(self.history)
        return self.history[: done - done % self.config.block_size]

    def next_block(self, at_most: int | None = None) -> list[RoundSpec]:
        """Return the rounds that are left of the present block, or a few of them. This seeds torch.

        All the members of a block train on the weights that the rows had when it began.
        """
        done, config = len(self.history), self.config
        left = min(config.block_size - done % config.block_size, config.n_rounds - done)
        size = 1 if done < len(self.earlier.members) else min(left, at_most or left)
        block = [self._new_round(place) for place in range(size)]
        if self.worker.rank:  # Every process has the same members, but batches of its own.
            seed = round_seed(config.random_state + self.worker.rank, done + self.earlier.discarded)
            seed_generators(seed, self.worker.device)
        return block

    def admit(self, spec: RoundSpec, training: TrainingRecord | None = None) -> None:
        """Score the round's trained member, keep it if it has an edge, and reweight the rows."""
        training = training or TrainingRecord()
        points = self.points(spec.member, self.val) if self.val else None
        errors, result = self.errors(spec.member), RoundResult("diverged")
        if errors.isfinite().all() and (points is None or points.isfinite().all()):
            result = self.weights.update(errors, spec.excluded, self.config)
        score, product_bound = None, math.exp(min(self.weights.log_product, 700))
        if result.status in KEPT:
            assert result.epsilon is not None
            figures = result.step, result.epsilon, product_bound, spec.group, training.safe_steps
            self.members.append(MemberRecord(spec.learner, snapshot(spec.member), *figures, points))
            if self.val and self.config.monitor:
                predictions = self._on_validation_rows(self._voters(len(self.members)))
                score = self.worker.first(validation_score(predictions, self.target, self.config))
        self.history.append(
            {
                "round": len(self.history) + 1,
                **result._asdict(),
                "members": len(self.members),
                "train_steps": training.steps,
                "train_loss": training.loss,
                "out_of_fold_score": self._fold_score(spec) if result.status in KEPT else None,
                "effective_rows": float(1 / (2 * self.weights.log_training_weights).exp().sum()),
                "product_bound": product_bound,
                "validation_score": score,
                "learner": spec.member.spec.name,
            }
        )
        if len(self.history) % self.config.block_size == 0:
            self.row_weights = self.weights.log_training_weights.exp()

    def points(self, member: Member, rows: Rows, inputs: Tensor | None = None) -> Tensor:
        """Return the member's points `[n, d]` on the CPU, for all or some of the inputs."""
        return self._evaluate(member, lambda points, _: points, rows, inputs)

    def errors(self, member: Member) -> Errors:
        """Return the member's errors on the training rows."""
        config, geometry = self.config, self.geometry

        def measure(points: Tensor, y: Tensor) -> Errors:
            pair = self.target.encode(y).double(), points.double()
            errors = [geometry.divergence(*pair)]
            if config.reweighting == "surrogate" and config.epsilon:
                costs = surrogate_cost(config.surrogate, geometry, *pair, config.epsilon)
                errors.append(costs.clamp_max(1))
            return torch.stack(errors, dim=1)

        return self._evaluate(member, measure, self.train, None)

    def calibrated(self, n_members: int | None = None) -> BoostedEnsemble:
        """Return the first members' ensemble on the device, calibrated but with no certificate."""
        config, target, ensemble = self.config, self.target, self._join(self._voters(n_members))
        out_of_fold = None
        if self.earlier.sharpness is not None:
            ensemble.sharpness = self.earlier.sharpness
        elif (config.calibrate or config.balance) and (out_of_fold := self.out_of_fold(n_members)):
            sharpness = fit_calibration(target, *out_of_fold) if config.calibrate else 1.0
            ensemble.sharpness = self.worker.first(sharpness)
        if config.balance:
            balance(ensemble, self.train, out_of_fold, self.worker)
        return ensemble

    def ensemble(self, n_members: int | None = None) -> BoostedEnsemble:
        """Calibrate and certify the first members, by default the best number, on the CPU."""
        config, target, records = self.config, self.target, self._voters(n_members)
        ensemble = self.calibrated(n_members)
        # A member that hits a row within its own epsilon also hits it within the largest.
        terms = max(record.epsilon for record in records), config.alpha, config.gamma
        claim = Claim(config.geometry, target.d, target.is_one_hot, *terms)
        bound = records[-1].product_bound
        ensemble.certificate = certify(ensemble, claim, bound, self.train, self.worker)
        return ensemble.cpu()

    def out_of_fold(self, n_members: int | None = None) -> OutOfFold | None:
        """Return the first members' predictions of rows that they never saw, if there are any.

        These are the validation rows. Without those, they are the folds that a whole group of
        members left out, or all the members of a smaller ensemble.
        """
        records, parts = self._voters(n_members), []
        if self.val:
            return self._on_validation_rows(records)
        for group in sorted({record.group for record in records if record.group is not None}):
            unseen = [record for record in records if record.group == group]
            if len(unseen) >= min(self.config.members_per_fold, len(records)):
                parts.append(self.predict(self._join(unseen), self._fold(group).inputs))
        if not parts:
            return None
        return OutOfFold(*(torch.cat(p).to(self.worker.device) for p in zip(*parts, strict=True)))

    def predict(self, ensemble: BoostedEnsemble, inputs: Tensor) -> OutOfFold:
        """Return the ensemble's predictions of some training `inputs`, on the CPU."""
        points = self.worker.map(lambda x, _: ensemble(x), self.train, inputs)
        rows = self.train.rows_of(inputs)
        return OutOfFold(points, self.train.y[rows], self.train.weights[rows])

    def leave_process_group(self) -> None:
        """Work alone from now on, so that one process can ask for an ensemble after the fit."""
        self.worker = Worker(self.worker.device)

    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs, as tensors on the CPU and plain values."""
        return {
            "seed": self.config.random_state,
            "weights": vars(self.weights),
            "row_weights": self.row_weights,
            "members": [record._asdict() for record in self.members],
            "history": self.history,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.config = replace(self.config, random_state=state["seed"])
        self.weights, self.history = RowWeights(**state["weights"]), list(state["history"])
        self.row_weights = state["row_weights"]
        self.members = [MemberRecord(**record) for record in state["members"]]

    def _evaluate(
        self, member: Member, function: Callable[..., Tensor], rows: Rows, inputs: Tensor | None
    ) -> Tensor:
        """Return `function(points, y)` in eval mode, with the same member in every process."""
        self.worker.share_buffers(member)
        floor, target = self.geometry.floored, self.target
        with evaluating(member):
            return self.worker.map(lambda x, y: function(floor(member(x, target)), y), rows, inputs)

    def _certifiable_weights(self) -> Tensor:
        """Return the training rows' weights `[n]`, with zero for those that are censored."""
        is_censored = self.target.is_censored(self.train.y)
        if is_censored.any() and self.config.surrogate != "log":
            raise ValueError('censored rows have no true point, so they need surrogate="log"')
        if self.target.needs_exposure and (self.config.surrogate != "log" or self.config.shrinkage):
            raise ValueError(
                'with an exposure no row has a true point: set surrogate="log" and shrinkage=0'
            )
        if not (weights := self.train.weights * ~is_censored).any():
            raise ValueError("all the training rows are censored, so no outcome is known")
        return weights

    def _fold_score(self, spec: RoundSpec) -> float | None:
        """Return the member's calibrated score on the rows that it left out, if there are any."""
        if spec.group is None:
            return dict(enumerate(self.earlier.scores)).get(spec.learner)
        inputs = subsample(spec.held_out, _MAX_SCORED_ROWS // self.train.per_input, seed=0)
        rows = self.train.rows_of(inputs)
        fold = (
            self.points(spec.member, self.train, inputs),
            self.train.y[rows],
            self.train.weights[rows],
        )
        predictions = OutOfFold(*(part.to(self.worker.device) for part in fold))
        config = replace(self.config, monitor=self.target.default_score(self.train.y))
        score = self.worker.first(validation_score(predictions, self.target, config))
        return score if math.isfinite(score) else None

    def _check_learners(self) -> None:
        members = [checked_member(spec, self.train.example) for spec in self.learners]
        if all(member.is_frozen for member in members):
            raise ValueError(f"learner {self.learners[0].name} has no parameters to train")
        # A target that cannot serve a learner refuses it now, and not some rounds from now.
        if any(member.fits_itself for member in members):
            self.target.for_learner(self.train.y[:1])
            if self.worker.size > 1:
                raise ValueError("a learner with fit_weighted takes all the rows: set devices=1")
        if any(member.gives_cdf for member in members):
            self.target.project(lambda values: values.sigmoid()[None])

    def _new_round(self, place: int) -> RoundSpec:
        """Make the member of the round that has this `place` in the next block."""
        config, device, done = self.config, self.worker.device, len(self.history)
        number = done + place + self.earlier.discarded
        is_replay = done < len(self.earlier.members)
        in_turn = number % len(self.learners)
        learner, state = self.earlier.members[done] if is_replay else (in_turn, None)
        seed_generators(round_seed(config.random_state, number), device)
        member = Member.create(self.learners[learner], self.train.example).to(device)
        batch_seed, dropout_seed = (draw_seed(None) + self.worker.rank for _ in range(2))
        member.seed_dropout(dropout_seed)
        previous = [record.state for record in self.members if record.learner == learner]
        is_warm = config.start == "warm" and bool(previous)
        if is_replay or is_warm:
            member.learner.load_state_dict(previous[-1] if state is None else state)
        if member.fits_itself and not is_replay:
            x, y = Worker().map(lambda x, _: x, self.train), self.target.for_learner(self.train.y)
            member.learner.fit_weighted(*(t.to(device) for t in (x, y, self.row_weights)))  # type: ignore[operator]

        # Members come in groups, and each group leaves out a different fold. A warm member
        # has already seen every row. A frozen one sees none, so it needs no rows excluded.
        # A block's members may all train at once, so each counts as if it will be kept.
        before = self.history_before_block
        kept = before[-1]["members"] if before else 0
        group = (kept + done - len(before) + place) // config.members_per_fold
        fold = self._fold(group)
        has_fold = member.is_frozen or not (is_warm or member.fits_itself)
        has_fold = has_fold and self._can_spare(fold)
        return RoundSpec(
            member=member,
            learner=learner,
            needs_steps=not (is_replay or member.fits_itself or member.is_frozen),
            length=1 if is_warm else config.head_start,
            rate_share=config.warm_rate if is_warm else 1.0,
            weights=self.row_weights,
            group=group if has_fold else None,
            held_out=fold.inputs,
            excluded=fold.excluded if has_fold and not member.is_frozen else fold.excluded[:0],
            seed=batch_seed,
        )

    def _fold(self, group: int) -> Fold:
        return Splitter(self.config.random_state).fold(self.train, group, self.config.holdout)

    def _can_spare(self, fold: Fold) -> bool:
        """Return whether the fold is large enough to score on, and does not hold most weight."""
        weights = self.row_weights[self.train.rows_of(fold.inputs)]
        both = self.row_weights, self.weights.log_weights.exp()
        is_light = all(w[fold.excluded].sum() < (1 + self.config.holdout) / 2 for w in both)
        # Where each member has its own fold, they add up to enough.
        least = 2 if self.config.members_per_fold == 1 else MIN_HELD_OUT_ROWS
        return len(weights) >= least and bool(weights.any()) and is_light

    def _voters(self, n_members: int | None) -> list[MemberRecord]:
        """Return those of the first members that have a vote. A perfect member takes it all."""
        if n_members is None:
            if (best := best_round(self.history)) is None:
                raise failure(self.history, self.config.alpha)
            n_members = best["members"]
        if not 1 <= n_members <= len(self.members):
            raise ValueError(f"n_members must be from 1 to {len(self.members)}, got {n_members}")
        records = self.members[:n_members]
        return records[-1:] if records[-1].step == math.inf else records

    def _join(self, records: list[MemberRecord]) -> BoostedEnsemble:
        specs = [self.learners[record.learner] for record in records]
        members = [Member(s, s.restore(r.state)) for s, r in zip(specs, records, strict=True)]
        shared = self.learners, copy.deepcopy(self.target), self.config.geometry, self.config.alpha
        return BoostedEnsemble(members, _votes(records), *shared).to(self.worker.device)

    def _on_validation_rows(self, records: list[MemberRecord]) -> OutOfFold:
        assert self.val is not None
        points = torch.stack([record.validation_points for record in records], dim=1)  # type: ignore[misc]
        device = self.worker.device
        medians = geometric_median(points.to(device), _votes(records), self.config.geometry)
        return OutOfFold(medians, self.val.y.to(device), self.val.weights.to(device))


def _votes(records: list[MemberRecord]) -> Tensor:
    steps = [record.step for record in records]
    return votes_from_steps(torch.tensor(steps, dtype=torch.float64, device="cpu"))
