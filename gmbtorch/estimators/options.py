"""The options that all estimators share."""

import json
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from gmbtorch.boosting.options import DEFAULT_ROUNDS, BoostingOptions, Resolved
from gmbtorch.learners import DEFAULT_LEARNER, LearnerFactory
from gmbtorch.members.spec import LearnerSpec, plain_values
from gmbtorch.targets import Target
from gmbtorch.utils.checks import check_choice, check_integer, check_number
from gmbtorch.utils.serialisation import to_json

Auto = Literal["auto"]


class Preset(NamedTuple):
    """`effort` scales the default steps for a member. `pilots` tune the rest to the data."""

    n_rounds: int
    effort: float
    pilots: bool
    learner_args: dict[str, Any]


PRESETS = {
    "fast": Preset(3, 0.5, False, {"n_branches": 2}),
    "balanced": Preset(DEFAULT_ROUNDS, 1.0, True, {}),
    "best": Preset(11, 1.5, True, {"width": 192}),
}


@dataclass(kw_only=True, eq=False, repr=False)
class EstimatorOptions(BoostingOptions):
    """How members are trained.

    Args:
        preset: Trades time for accuracy: "fast", "balanced" or "best".
        learner: A module class that takes `in_features` and `out_features`, or a built-in's name.
        learner_args: Further arguments for the learner.
        learning_rate: The optimiser's peak rate. "auto" lets short pilot fits choose.
        weight_decay: As in AdamW. "auto" lets the pilots choose.
        batch_size: Rows in a step. "auto" follows from the number of rows.
        steps_per_round: The most steps for a member. "auto" follows from the rows and the preset.
        validation_fraction: Without an `eval_set`, the share of rows that picks the prefix.
            "auto" is 0.1 where a later member could do harm, and else none.
        missing_values: Numbers that stand for a missing value in any column, such as [-200]. By
            default a target that seems to hold one is refused; [] says that it holds none.
        accelerator: "cpu", "cuda", or "auto" for CUDA where there is one.
        devices: How many processes train on each machine, or a list of GPUs' numbers; -1 is all.
        num_nodes: How many machines.
        strategy: Lightning's: "auto", "ddp" or "ddp_find_unused_parameters_true".
        precision: Of the learner's training steps. Weights, medians and certificates ignore it.
    """

    preset: Literal["fast", "balanced", "best"] = "balanced"
    learner: str | LearnerFactory = DEFAULT_LEARNER
    learner_args: dict[str, Any] | None = None
    learning_rate: float | Auto = "auto"
    weight_decay: float | Auto = "auto"
    batch_size: int | Auto = "auto"
    steps_per_round: int | Auto = "auto"
    validation_fraction: float | Auto = "auto"
    missing_values: list[float] | None = None
    accelerator: str = "auto"
    devices: int | list[int] = 1
    num_nodes: int = 1
    strategy: str = "auto"
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"

    @property
    def is_distributed(self) -> bool:
        alone = self.devices == 1 or (isinstance(self.devices, list) and len(self.devices) == 1)
        return not alone or self.num_nodes > 1

    def missing_markers(self) -> list[float]:
        """`missing_values` as a list of numbers."""
        markers = np.ravel([] if self.missing_values is None else self.missing_values).tolist()
        for marker in markers:
            check_number("each of missing_values", marker)
        return [float(marker) for marker in markers]

    def draw_seed(self) -> int:
        # Processes split the rows before they meet, so they cannot draw one together.
        return 0 if self.random_state is None and self.is_distributed else super().draw_seed()

    def trainer_options(self) -> dict[str, Any]:
        """Where and how Lightning's `Trainer` runs."""
        return {
            "accelerator": resolve_accelerator(self.accelerator),
            "devices": self.devices,
            "num_nodes": self.num_nodes,
            # Left to Lightning, a notebook would fork, and the model would stay in the child.
            "strategy": "ddp" if self.strategy == "auto" and self.is_distributed else self.strategy,
            "precision": self.precision,
        }

    def blueprint(self) -> LearnerSpec:
        return LearnerSpec.of(self.learner, **(self.learner_args or {}))

    def resolve(self, target: Target) -> Resolved:
        check_choice("preset", self.preset, PRESETS)
        check_choice("strategy", self.strategy, ["auto", "ddp", "ddp_find_unused_parameters_true"])
        check_choice("precision", self.precision, ["32-true", "bf16-mixed", "16-mixed"])
        check_integer("num_nodes", self.num_nodes, least=1)
        on_gpu = resolve_accelerator(self.accelerator) == "cuda"
        if not (on_gpu and (self.devices == -1 or isinstance(self.devices, list))):
            check_integer("devices", self.devices, least=1)
        for name in ("batch_size", "steps_per_round"):
            if getattr(self, name) != "auto":
                check_integer(name, getattr(self, name), least=1)
        if self.validation_fraction != "auto":
            check_number("validation_fraction", self.validation_fraction, least=0, below=1)
        return super().resolve(target)

    def replace(self, **changes: Any) -> "EstimatorOptions":
        """These options alone, without an estimator's own, and with `changes`."""
        options = {field.name: getattr(self, field.name) for field in fields(EstimatorOptions)}
        return EstimatorOptions(**options | changes)

    def filled(
        self, learner_args: dict[str, Any] | None = None, **choices: Any
    ) -> "EstimatorOptions":
        """With these choices wherever an option is "auto", or a learner's argument is not given."""
        blueprint = self.blueprint()
        return self.replace(
            **{name: value for name, value in choices.items() if getattr(self, name) == "auto"},
            learner_args=(learner_args or {}) | blueprint.arguments,
        )

    def changes_from(self, other: "EstimatorOptions") -> dict[str, Any]:
        """The options that differ from `other`'s, as JSON values."""
        before, after = (json.loads(to_json(o.plain_options())) for o in (other, self))
        return {name: now for name, now in after.items() if now != before[name]}

    def validation_share(self, target: Target) -> float:
        """Gently reweighted fresh members can only help, so then no row is set aside."""
        resolved = self.resolve(target)
        if resolved.monitor is None:
            return 0.0
        if self.validation_fraction != "auto":
            return self.validation_fraction
        forceful = self.start == "warm" or resolved.shrinkage * resolved.n_rounds > 2
        return 0.1 if forceful or self.monitor != "auto" else 0.0

    def plain_options(self) -> dict[str, Any]:
        """The options as JSON values, with code named but left out."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        if callable(self.surrogate):
            options["surrogate"] = f"<{getattr(self.surrogate, '__name__', 'custom')}>"
        if not isinstance(self.random_state, Integral):
            options["random_state"] = None  # `tuned_params_` has the seed that was drawn.
        learner = self.blueprint()
        return options | {"learner": learner.name, "learner_args": plain_values(learner.arguments)}


def resolve_accelerator(accelerator: str) -> str:
    """CUDA or the CPU. Lightning's own "auto" could pick MPS, which has no float64."""
    check_choice("accelerator", accelerator, ["auto", "cpu", "cuda", "gpu"])
    if accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise ValueError(f"accelerator is {accelerator!r}, but torch finds no CUDA device")
    return "cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu"
