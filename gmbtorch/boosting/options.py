"""The options of the rounds, which the callback, the estimators and the recipes share."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gmbtorch.maths.certificate import Claim
from gmbtorch.maths.surrogates import Surrogate, check_surrogate
from gmbtorch.targets import Target
from gmbtorch.utils.checks import check_choice, check_integer, check_number
from gmbtorch.utils.limits import MAX_ROUNDS, check_limit
from gmbtorch.utils.seeds import draw_seed

DEFAULT_ROUNDS = 5  # Odd: where equal votes can tie, the median is slow to settle.
# On a noisy target, more would chase the noise, and tilt densities towards rare values.
_GENTLE_SHRINKAGE = 0.05


class Resolved(NamedTuple):
    """The rounds' options, with no "auto" left. No epsilon means one for each round."""

    n_rounds: int
    geometry: str
    epsilon: float | None
    alpha: float
    shrinkage: float
    monitor: str | None
    patience: int | None
    calibrate: bool


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingOptions:
    """How the rounds run.

    Args:
        n_rounds: The most members to train. "auto" is 5, or the estimator's preset's.
        geometry: How misses are measured and members joined. For densities "hellinger", "tv" or
            "kl"; for labels also "vote"; for vectors "l2" or "l1". "auto" is the first.
        surrogate: The cost that learners train on: "log", "hinge", "power", "smooth_step", or a
            function of the divergences and epsilon.
        epsilon: A member misses a row when its divergence exceeds this. "auto" picks it each
            round so that the member misses (1 - alpha) / 2 of the weight.
        alpha: A member has an edge when it misses less than 1 - alpha of the weight. "auto" is
            0.7, or 0.5 for "vote".
        gamma: The certificate also holds if gamma / 2 of the vote is moved anywhere.
        shrinkage: Scales each step. 0 leaves the rows' weights alone and gives equal votes.
            "auto" is 1 with a fixed epsilon or "vote", and else 0.05, unless an estimator finds
            little noise.
        reweighting: The cost behind steps and weights: the miss "indicator", or the "surrogate"
            capped at 1, which needs a fixed epsilon.
        start: Each member starts "fresh", or "warm" from the previous one. "auto" is fresh,
            unless an estimator finds the target free of noise.
        monitor: The validation score that picks the prefix to keep: one of the target's, or the
            mean "divergence", or its "tail", the mean of the worst twentieth. None keeps all.
        patience: Stop after this many rounds without a better prefix. None never does.
        holdout: The share of rows that a fresh member leaves out, to stop its own training on.
        calibrate: Sharpen or widen the median's densities, to fit rows that it did not train on.
            Never with `gamma`, whose guarantee is for the median itself, nor for outcomes that are
            mostly one value.
        random_state: The seed, or a NumPy generator to draw it from. None draws one from torch's
            global generator.
    """

    n_rounds: int | Literal["auto"] = "auto"
    geometry: str = "auto"
    surrogate: str | Surrogate = "log"
    epsilon: float | Literal["auto"] = "auto"
    alpha: float | Literal["auto"] = "auto"
    gamma: float = 0.0
    shrinkage: float | Literal["auto"] = "auto"
    reweighting: Literal["indicator", "surrogate"] = "indicator"
    start: Literal["auto", "fresh", "warm"] = "auto"
    monitor: str | None = "auto"
    patience: int | None = 4
    holdout: float = 0.1
    calibrate: bool = True
    random_state: int | None = None

    def resolve(self, target: Target) -> Resolved:
        """Settle each "auto" for this target. A ValueError names the first wrong option."""
        self._check_each(target)
        geometry = target.geometries[0] if self.geometry == "auto" else self.geometry
        epsilon = None if self.epsilon == "auto" else float(self.epsilon)
        alpha, shrinkage, monitor = 0.7, _GENTLE_SHRINKAGE, target.scores[0]
        if self.reweighting == "surrogate" and epsilon is None:
            raise ValueError("reweighting='surrogate' needs a number for epsilon")
        if geometry == "vote":
            if epsilon is not None or self.surrogate != "log":
                raise ValueError("geometry='vote' takes no epsilon, and only the log surrogate")
            epsilon, alpha, monitor = 0.0, 0.5, "divergence"
        if epsilon is not None:
            shrinkage = 1.0
        alpha = alpha if self.alpha == "auto" else float(self.alpha)
        if self.gamma and math.isinf(Claim(geometry, target.d, False, 1, alpha, self.gamma).beta()):
            raise ValueError(f"alpha - gamma / 2 must be above 0.5, got {alpha} and {self.gamma}")
        # Sharpness scales the odds of rare outcomes, so a few held-out ones would decide the mean.
        can_calibrate = target.is_density and not target.is_mostly_one_value
        return Resolved(
            DEFAULT_ROUNDS if self.n_rounds == "auto" else self.n_rounds,
            geometry,
            epsilon,
            alpha,
            shrinkage if self.shrinkage == "auto" else float(self.shrinkage),
            monitor if self.monitor == "auto" else self.monitor,
            self.patience,
            self.calibrate and can_calibrate and geometry != "vote" and not self.gamma,
        )

    def draw_seed(self) -> int:
        return draw_seed(self.random_state)

    def _check_each(self, target: Target) -> None:
        if self.n_rounds != "auto":
            check_integer("n_rounds", self.n_rounds, least=1)
            check_limit("n_rounds", self.n_rounds, MAX_ROUNDS)
        check_choice("geometry", self.geometry, ["auto", *target.geometries])
        if self.epsilon != "auto":
            check_number("epsilon", self.epsilon, above=0)
        check_surrogate(self.surrogate, 0.1 if self.epsilon == "auto" else self.epsilon)
        if self.alpha != "auto":
            check_number("alpha", self.alpha, above=0, below=1)
        check_number("gamma", self.gamma, least=0, below=1)
        check_choice("calibrate", self.calibrate, [True, False])
        if self.shrinkage != "auto":
            check_number("shrinkage", self.shrinkage, least=0)
        check_choice("reweighting", self.reweighting, ["indicator", "surrogate"])
        check_choice("start", self.start, ["auto", "fresh", "warm"])
        check_choice("monitor", self.monitor, ["auto", *target.scores, "divergence", "tail", None])
        if self.patience is not None:
            check_integer("patience", self.patience, least=1)
        check_number("holdout", self.holdout, least=0, below=1)
