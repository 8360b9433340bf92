"""The options of the rounds, as users give them to the callback, an estimator or a recipe."""

from dataclasses import dataclass
from typing import Literal

from gmbtorch.maths.surrogates import Surrogate

Auto = Literal["auto"]


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingOptions:
    """How the rounds run.

    Args:
        n_rounds: The most members to train. "auto" is 5, or what an estimator's preset says, and
            at least one for each learner.
        geometry: How errors are measured and members are joined. Densities take "hellinger", "tv"
            or "kl"; labels also take "vote"; vectors take "l2" or "l1". "auto" is the first.
        surrogate: The loss that learners train on: "log", "hinge", "power", "smooth_step", or a
            function of the divergences and epsilon.
        epsilon: A member misses a row when its divergence from the truth exceeds this. "auto"
            picks it in each round, so that the member misses `(1 - alpha) / 2` of the weight.
        alpha: A member is only kept if it misses less than `1 - alpha` of the weight. "auto" is
            0.7, or 0.5 for "vote".
        gamma: The certificate also holds if `gamma / 2` of the vote is moved anywhere.
        shrinkage: Scales each step, and so how fast missed rows gain weight. 0 leaves the weights
            alone and gives equal votes. "auto" is 1 with a fixed epsilon or "vote". Otherwise it
            is 0.05, unless an estimator finds little noise or a target that is mostly one value.
        reweighting: What steps and weights are computed from: the "indicator" of a miss, or the
            "surrogate" capped at 1, which needs a fixed epsilon.
        start: Each member starts "fresh", or "warm" from its learner's previous member. "auto" is
            fresh, unless an estimator finds on held-out rows that a longer training pays.
        head_start: With warm starts, a learner's first member takes this many times the steps of a
            round. "auto" is 1, or more where an estimator chose warm starts.
        warm_rate: The share of the learning rate at which a warm member trains. "auto" is a third,
            except where an estimator chose warm starts.
        block_size: How many fresh members in turn train on the same weights, and so may train side
            by side. 1 is the paper's algorithm. "auto" is 1, except that an estimator that
            reweights gently takes `0.75 / shrinkage`, up to 6. Warm members take 1.
        monitor: The validation score that picks how many members to keep: one of the target's
            scores, the mean "divergence", or "tail", the mean of the worst 5% of divergences.
            "auto" is the target's first score. None keeps every member.
        patience: Stop after this many rounds without a better ensemble. None never does.
        holdout: The share of the rows that a fresh member leaves out, for early stopping and for
            calibration. In a table that is about 2,048 rows at most. "auto" is 0.1, or 0.2 in a
            table of under 200 rows, or 0.05 for the fast preset from 5,000 rows.
        members_per_fold: How many members in turn leave out the same rows. "auto" is 3, so that
            their median can be calibrated. An estimator takes 1, which holds out more rows in all,
            for outcomes and for a table that is small or has groups or dates.
        calibrate: Narrow or widen the median's densities to fit rows that it was not trained on,
            and make the forecasts add up. Neither is done for vectors, "vote" or `gamma > 0`.
        random_state: The seed, or a NumPy generator to draw it from. None draws it from torch's
            global generator. On a CPU, a seed and a thread count give the same model bit for bit.
    """

    n_rounds: int | Auto = "auto"
    geometry: str = "auto"
    surrogate: str | Surrogate = "log"
    epsilon: float | Auto = "auto"
    alpha: float | Auto = "auto"
    gamma: float = 0.0
    shrinkage: float | Auto = "auto"
    reweighting: Literal["indicator", "surrogate"] = "indicator"
    start: Literal["auto", "fresh", "warm"] = "auto"
    head_start: int | Auto = "auto"
    warm_rate: float | Auto = "auto"
    block_size: int | Auto = "auto"
    monitor: str | None = "auto"
    patience: int | None = 4
    holdout: float | Auto = "auto"
    members_per_fold: int | Auto = "auto"
    calibrate: bool = True
    random_state: int | None = None
