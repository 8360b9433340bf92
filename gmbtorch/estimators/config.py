"""Check an estimator's options, resolve them into a frozen config, and write both as JSON."""

import json
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from gmbtorch.boosting.config import BoostingConfig, check_rounds, resolve_rounds
from gmbtorch.estimators.defaults import PRESETS
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.members.spec import LearnerSpec, as_specs, json_values
from gmbtorch.targets import Target
from gmbtorch.utils.checks import check_choice, check_integer, check_number
from gmbtorch.utils.serialisation import to_json

# A block is so short that its last member's weights would hardly differ from its first's.
_SHRINKAGE_PER_BLOCK, _MAX_BLOCK = 0.75, 6


@dataclass(frozen=True, kw_only=True)
class FitConfig(BoostingConfig):
    """Every setting that decides what a fit learns from its data, with no "auto" left."""

    learners: list[LearnerSpec]
    learning_rate: float
    weight_decay: float
    batch_size: int
    steps_per_round: int
    validation_fraction: float


def check_options(options: EstimatorOptions, target: Target) -> None:
    """Raise a ValueError that names the first option that is wrong for this target."""
    check_choice("preset", options.preset, PRESETS)
    check_integer("batch_size", options.batch_size, least=1, also=["auto"])
    check_integer("steps_per_round", options.steps_per_round, least=1, also=["auto"])
    if options.validation_fraction != "auto":
        check_number("validation_fraction", options.validation_fraction, least=0, below=1)
    check_rounds(options, target)


def resolve(options: EstimatorOptions, target: Target, seed: int) -> FitConfig:
    """Return the config, once the defaults and the pilots have chosen the sizes and the rates."""
    learners = as_specs(options.learner, options.learner_args)
    rounds = resolve_rounds(options, target, len(learners), seed)
    if options.block_size == "auto" and rounds.start == "fresh" and rounds.epsilon is None:
        gentle_rounds = _SHRINKAGE_PER_BLOCK / max(
            rounds.shrinkage, _SHRINKAGE_PER_BLOCK / _MAX_BLOCK
        )
        rounds = replace(rounds, block_size=max(1, int(gentle_rounds)))
    if (validation_fraction := options.validation_fraction) == "auto":
        # A fresh member on gentle weights can only help, so there is no need to validate it.
        is_forceful = rounds.start == "warm" or rounds.shrinkage * rounds.n_rounds > 2
        validation_fraction = 0.1 if is_forceful or options.monitor != "auto" else 0.0
    return FitConfig(
        **vars(rounds),
        learners=learners,
        learning_rate=float(options.learning_rate),
        weight_decay=float(options.weight_decay),
        batch_size=int(options.batch_size),
        steps_per_round=int(options.steps_per_round),
        validation_fraction=validation_fraction if rounds.monitor else 0.0,
    )


def as_json_values(settings: EstimatorOptions | FitConfig) -> dict[str, Any]:
    """Return options or a config as JSON values. Code is only named."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    for name in values.keys() & {"surrogate", "pretrained"}:
        if callable(values[name]):
            values[name] = f"<{getattr(values[name], '__name__', 'custom')}>"
    if not isinstance(settings.random_state, Integral):
        values["random_state"] = None  # The config has the seed that was drawn.
    if isinstance(settings, FitConfig):
        del values["learners"]  # The ensemble saves them.
    else:
        specs = as_specs(settings.learner, settings.learner_args)
        values["learner"] = one_or_list([spec.name for spec in specs])
        values["learner_args"] = one_or_list([json_values(spec.arguments) for spec in specs])
    return json.loads(to_json(values))


def changed_options(after: EstimatorOptions, before: EstimatorOptions) -> dict[str, Any]:
    """Return the options of `after` that differ from `before`, as JSON values."""
    old = as_json_values(before)
    return {name: value for name, value in as_json_values(after).items() if value != old[name]}


def one_or_list(values: list[Any]) -> Any:
    """Return a value for each learner as users write it: without a list if there is only one."""
    return values if len(values) > 1 else values[0]
