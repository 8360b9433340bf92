"""Check the options of the rounds, and resolve them into a config with no "auto" left."""

import math
from dataclasses import dataclass, fields
from typing import Any

from gmbtorch.boosting.options import BoostingOptions
from gmbtorch.maths.certificate import Claim
from gmbtorch.maths.surrogates import Surrogate, check_surrogate
from gmbtorch.targets import Target
from gmbtorch.utils.checks import check_choice, check_integer, check_number
from gmbtorch.utils.limits import MAX_ROUNDS, check_limit

MIN_MEMBERS = 3  # The median of two members is just one of them.
DEFAULT_ROUNDS = 5  # An odd number, since a median converges slowly where equal votes can tie.
# On a noisy target, stronger reweighting would chase the noise and favour rare values.
_GENTLE_SHRINKAGE = 0.05


@dataclass(frozen=True, kw_only=True)
class BoostingConfig:
    """The `BoostingOptions` as a fit uses them. An `epsilon` of None is picked in each round.

    The option `calibrate` is two steps here: `calibrate` fits the sharpness, and `balance` makes
    the forecasts add up.
    """

    n_rounds: int
    geometry: str
    surrogate: str | Surrogate
    epsilon: float | None
    alpha: float
    gamma: float
    shrinkage: float
    reweighting: str
    start: str
    head_start: int
    warm_rate: float
    block_size: int
    monitor: str | None
    patience: int | None
    holdout: float
    members_per_fold: int
    calibrate: bool
    balance: bool
    random_state: int


def resolve_rounds(
    options: BoostingOptions, target: Target, n_learners: int, seed: int
) -> BoostingConfig:
    """Replace each "auto" by its value for this target. The options must have been checked."""
    is_vote = options.geometry == "vote"
    automatic: dict[str, Any] = {
        "n_rounds": max(DEFAULT_ROUNDS, n_learners),
        "geometry": target.geometries[0],
        "epsilon": 0.0 if is_vote else None,
        "alpha": _alpha(options),
        "shrinkage": _GENTLE_SHRINKAGE if options.epsilon == "auto" and not is_vote else 1.0,
        "start": "fresh",
        "head_start": 1,
        "warm_rate": 1 / 3,
        "block_size": 1,
        "holdout": 0.1,
        "members_per_fold": MIN_MEMBERS,
        "monitor": "divergence" if is_vote else target.scores[0],
    }
    given = {field.name: getattr(options, field.name) for field in fields(BoostingOptions)}
    values = given | {name: value for name, value in automatic.items() if given[name] == "auto"}
    # The guarantee of `gamma` is for the median itself.
    values["balance"] = options.calibrate and target.is_density and not (options.gamma or is_vote)
    # Sharpness scales the odds of rare outcomes, so a few held-out ones would decide their rate.
    values["calibrate"] = values["balance"] and not target.is_mostly_one_value
    values["block_size"] = 1 if options.start == "warm" else values["block_size"]
    values["head_start"] = values["head_start"] if options.start == "warm" else 1
    values["random_state"] = seed
    return BoostingConfig(**values)


def check_rounds(options: BoostingOptions, target: Target) -> None:
    """Raise a ValueError that names the first option that is wrong for this target."""
    if options.n_rounds != "auto":
        check_integer("n_rounds", options.n_rounds, least=1)
        check_limit("n_rounds", options.n_rounds, MAX_ROUNDS)
    check_choice("geometry", options.geometry, ["auto", *target.geometries])
    if options.epsilon != "auto":
        check_number("epsilon", options.epsilon, above=0)
    check_surrogate(options.surrogate, 0.1 if options.epsilon == "auto" else options.epsilon)
    check_number("alpha", alpha := _alpha(options), above=0, below=1)
    check_number("gamma", gamma := options.gamma, least=0, below=1)
    check_choice("calibrate", options.calibrate, [True, False])
    if options.shrinkage != "auto":
        check_number("shrinkage", options.shrinkage, least=0)
    check_choice("reweighting", options.reweighting, ["indicator", "surrogate"])
    check_choice("start", options.start, ["auto", "fresh", "warm"])
    check_integer("head_start", options.head_start, least=1, also=["auto"])
    if options.warm_rate != "auto":
        check_number("warm_rate", options.warm_rate, above=0)
    check_integer("block_size", options.block_size, least=1, also=["auto"])
    check_choice("monitor", options.monitor, ["auto", *target.scores, "divergence", "tail", None])
    check_integer("patience", options.patience, least=1, also=[None])
    if options.holdout != "auto":
        check_number("holdout", options.holdout, least=0, below=1)
    check_integer("members_per_fold", options.members_per_fold, least=1, also=["auto"])

    if options.reweighting == "surrogate" and options.epsilon == "auto":
        raise ValueError("reweighting='surrogate' needs a number for epsilon")
    if options.geometry == "vote" and (options.epsilon != "auto" or options.surrogate != "log"):
        raise ValueError("geometry='vote' takes no epsilon, and only the log surrogate")
    geometry = target.geometries[0] if options.geometry == "auto" else options.geometry
    if gamma and math.isinf(Claim(geometry, target.d, False, 1, alpha, gamma).beta()):
        raise ValueError(f"alpha - gamma / 2 must be above 0.5, got {alpha} and {gamma}")


def _alpha(options: BoostingOptions) -> float:
    automatic = 0.5 if options.geometry == "vote" else 0.7
    return automatic if options.alpha == "auto" else options.alpha
