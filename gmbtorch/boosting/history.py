"""What the history of the rounds decides: how many members to keep, and when to stop."""

from typing import Any

from gmbtorch.boosting.config import MIN_MEMBERS, BoostingConfig
from gmbtorch.boosting.weights import KEPT

History = list[dict[str, Any]]  # A record for each round.


class NoUsableMemberError(RuntimeError):
    """Every member diverged or missed too much, so there is no ensemble."""


def best_round(history: History) -> dict[str, Any] | None:
    """Return the round after which the validation score was best; without one, the last kept."""
    records = [record for record in history if record["status"] in KEPT]
    if len(records) < MIN_MEMBERS or records[-1]["validation_score"] is None:
        return records[-1] if records else None
    return min(records[MIN_MEMBERS - 1 :], key=lambda record: record["validation_score"])


def reason_to_stop(history: History, config: BoostingConfig) -> str | None:
    """Return why no further round should run, or None if one should."""
    rounds, best = len(history), best_round(history)
    if history and history[-1]["status"] == "perfect":
        return f"the member of round {rounds} is perfect"
    if rounds >= config.n_rounds:
        return f"all {rounds} rounds are done"
    if config.patience and rounds - (best["round"] if best else 0) >= config.patience:
        return f"{config.patience} rounds brought no better ensemble"
    return None


def failure(history: History, alpha: float) -> NoUsableMemberError:
    """Return the error that explains why no round gave a member."""
    scored = [record for record in history if record["status"] == "no edge"]
    if not scored:
        return NoUsableMemberError(
            f"the learner's outputs were not finite in all {len(history)} rounds: "
            "try a lower learning_rate"
        )
    closest = min(scored, key=lambda record: record["miss_rate"])
    return NoUsableMemberError(
        f"no member had an edge in {len(history)} rounds: the cost must stay under "
        f"1 - alpha = {1 - alpha:.3g}, and the best member missed {closest['miss_rate']:.3g} "
        f"of the weight at epsilon={closest['epsilon']:.3g}, with a mean divergence of "
        f"{closest['mean_divergence']:.3g}. Lower alpha, or raise epsilon"
    )
