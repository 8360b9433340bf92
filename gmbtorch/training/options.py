"""The options of the rounds, which the callback, the estimators and the recipes share."""

from dataclasses import dataclass
from typing import Literal

from gmbtorch.maths.surrogates import Surrogate, check_surrogate
from gmbtorch.model.targets import Target
from gmbtorch.training.checks import check_choice, check_integer, check_number


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingOptions:
    """How the rounds run.

    Args:
        n_rounds: The most members to train.
        geometry: How misses are measured and members joined: "hellinger" or "tv".
        surrogate: The cost that learners train on: "log", "hinge", "power", "smooth_step", or a
            function of the divergences and epsilon.
        epsilon: A member misses a row when its divergence exceeds this. "auto" picks it each
            round so that the member misses (1 - alpha) / 2 of the weight.
        alpha: A member has an edge when it misses less than 1 - alpha of the weight.
        shrinkage: Scales each step. 0 leaves the rows' weights alone and gives equal votes.
            "auto" is 1 with a fixed epsilon, and else depends on the kind of target.
        reweighting: The cost behind steps and weights: the miss "indicator", or the "surrogate"
            capped at 1, which needs a fixed epsilon.
        start: Each member starts "fresh", or "warm" from the previous one.
        monitor: The validation score that picks the prefix to keep: one of the target's, or the
            mean "divergence", or its "tail", the mean of the worst twentieth. None keeps all.
        patience: Stop after this many rounds without a better prefix. None never does.
        holdout: The share of rows that a fresh member leaves out, to stop its own training on.
        random_state: The seed. None draws one from torch's global generator.
    """

    n_rounds: int = 8
    geometry: str = "auto"
    surrogate: str | Surrogate = "log"
    epsilon: float | Literal["auto"] = "auto"
    alpha: float = 0.7
    shrinkage: float | Literal["auto"] = "auto"
    reweighting: Literal["indicator", "surrogate"] = "indicator"
    start: Literal["fresh", "warm"] = "fresh"
    monitor: str | None = "auto"
    patience: int | None = 4
    holdout: float = 0.1
    random_state: int | None = None

    def check_options(self, target: Target) -> None:
        """Raise a ValueError that names the first wrong option."""
        check_integer("n_rounds", self.n_rounds, least=1)
        check_choice("geometry", self.geometry, ["auto", *target.geometries])
        if self.epsilon != "auto":
            check_number("epsilon", self.epsilon, above=0)
        check_surrogate(self.surrogate, 0.1 if self.epsilon == "auto" else self.epsilon)
        check_number("alpha", self.alpha, above=0, below=1)
        if self.shrinkage != "auto":
            check_number("shrinkage", self.shrinkage, least=0)
        check_choice("reweighting", self.reweighting, ["indicator", "surrogate"])
        if self.reweighting == "surrogate" and self.epsilon == "auto":
            raise ValueError("reweighting='surrogate' needs a number for epsilon")
        check_choice("start", self.start, ["fresh", "warm"])
        check_choice("monitor", self.monitor, ["auto", *target.scores, "divergence", "tail", None])
        if self.patience is not None:
            check_integer("patience", self.patience, least=1)
        check_number("holdout", self.holdout, least=0, below=1)
        if self.random_state is not None:
            check_integer("random_state", self.random_state, least=0)
