"""Algorithm 1's bookkeeping: row weights, steps, the history and the prefix to keep."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from torch import Tensor

from gmbtorch.boosting.options import Resolved
from gmbtorch.maths import steps
from gmbtorch.members.spec import State

# A median of two members is one of them.
LEAST_MEMBERS = 3
_MIN_EPSILON = 1e-6
# A repeat of the last member has no edge, but rounding can leave it a step of this order.
_MIN_STEP = 1e-10

Status = Literal["accepted", "perfect", "no edge", "diverged"]
_USABLE = ("accepted", "perfect")


class NoUsableMemberError(RuntimeError):
    """Every member diverged or had no edge, so there is no ensemble."""


class Verdict(NamedTuple):
    """What a round's member earned. `step` is after shrinkage."""

    status: Status
    step: float = 0.0
    epsilon: float | None = None
    miss_rate: float | None = None
    mean_divergence: float | None = None

    @property
    def usable(self) -> bool:
        return self.status in _USABLE


@dataclass
class Ledger:
    """All that the rounds have produced, on the CPU, as a checkpoint can hold it.

    Attributes:
        log_weights: `[n]`, float64.
        states: One for each member, that is each usable round.
        unseen: For each member, the fold that it held out, if any, and its points on that fold.
        validation_points: For each member, its points on the validation rows.
        history: One record for each round.
        log_product: The log of the product of the rounds' potentials.
    """

    seed: int
    log_weights: Tensor
    states: list[State] = field(default_factory=list)
    unseen: list[tuple[int, Tensor] | None] = field(default_factory=list)
    validation_points: list[Tensor] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    log_product: float = 0.0
    stop_reason: str | None = None

    def votes(self, n_members: int) -> Tensor:
        """`[n_members]`, for that prefix."""
        taken = [record["step"] for record in self.member_records()[:n_members]]
        return steps.votes_from_steps(self.log_weights.new_tensor(taken))

    def member_records(self) -> list[dict[str, Any]]:
        return [record for record in self.history if record["status"] in _USABLE]

    def best_round(self) -> dict[str, Any] | None:
        """The record of the round that ends the best prefix; without scores, the last member's."""
        records = self.member_records()
        if not records or records[-1]["validation_score"] is None:
            return records[-1] if records else None
        long_enough = records[LEAST_MEMBERS - 1 :] or records[-1:]
        return min(long_enough, key=lambda record: record["validation_score"])

    def product_bound(self) -> float:
        return math.exp(min(self.log_product, 700))

    def last_epsilon(self) -> float | None:
        return next((r["epsilon"] for r in reversed(self.history) if r["epsilon"]), None)

    def automatic_epsilon(self, divergences: Tensor, alpha: float) -> float:
        """The radius beyond which these divergences `[n]` miss half as much as an edge allows."""
        level = 1 - (1 - alpha) / 2
        quantile = steps.weighted_quantile(divergences, self.log_weights.exp(), level)
        return max(quantile, _MIN_EPSILON)

    def reweight(self, divergences: Tensor, costs: Tensor | None, options: Resolved) -> Verdict:
        """Take a member's step, from its `divergences` `[n]`, or its surrogate `costs` if given."""
        if not divergences.isfinite().all():
            return Verdict("diverged")
        alpha, epsilon, weights = options.alpha, options.epsilon, self.log_weights.exp()
        if epsilon is None:
            epsilon = self.automatic_epsilon(divergences, alpha)
        missed = divergences > epsilon
        measured = epsilon, float(weights[missed].sum()), float(weights @ divergences)
        if options.shrinkage == 0:
            return Verdict("accepted", 0.0, *measured)

        if costs is None:
            costs, step = missed.double(), steps.indicator_step(self.log_weights, missed, alpha)
        else:
            step = steps.line_search(self.log_weights, costs, alpha)
        if step == math.inf and options.epsilon is None:
            # Too few rows, or tied ones, left none to miss: take the intended miss rate's step.
            step = math.log((1 + alpha) / alpha)
        if step == math.inf:
            self.log_product = -math.inf
            return Verdict("perfect", step, *measured)
        if step < _MIN_STEP:
            return Verdict("no edge", 0.0, *measured)
        step *= options.shrinkage
        self.log_weights, log_potential = steps.reweight(self.log_weights, costs, step, alpha)
        self.log_product += log_potential
        return Verdict("accepted", step, *measured)

    def reason_to_stop(self, options: Resolved) -> str | None:
        rounds, best = len(self.history), self.best_round()
        if self.history[-1]["status"] == "perfect":
            return f"the member of round {rounds} is perfect"
        if rounds >= options.n_rounds:
            return f"all {rounds} rounds are done"
        if options.patience and rounds - (best["round"] if best else 0) >= options.patience:
            return f"{options.patience} rounds brought no better ensemble"
        return None

    def failure(self, alpha: float) -> NoUsableMemberError:
        """Why no round gave a member."""
        scored = [r for r in self.history if r["status"] == "no edge"]
        if not scored:
            return NoUsableMemberError(
                f"the learner's outputs were not finite in all {len(self.history)} rounds: "
                "try a lower learning_rate"
            )
        closest = min(scored, key=lambda record: record["miss_rate"])
        return NoUsableMemberError(
            f"no member had an edge in {len(self.history)} rounds: the cost must stay under "
            f"1 - alpha = {1 - alpha:.3g}, and the best member missed {closest['miss_rate']:.3g} "
            f"of the weight at epsilon={closest['epsilon']:.3g}, with a mean divergence of "
            f"{closest['mean_divergence']:.3g}. Lower alpha, or raise epsilon"
        )
