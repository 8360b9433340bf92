"""The options of the table estimators."""

from dataclasses import dataclass, fields
from typing import Any

import torch

from gmbtorch.model.blueprint import Blueprint, plain_values
from gmbtorch.model.learners import DEFAULT_LEARNER, LearnerFactory
from gmbtorch.training.checks import check_choice
from gmbtorch.training.options import BoostingOptions


@dataclass(kw_only=True, eq=False, repr=False)
class TableOptions(BoostingOptions):
    """How members are trained on a table.

    Args:
        learner: A module class that takes `in_features` and `out_features`, or a built-in's name.
        learner_args: Further arguments for the learner.
        learning_rate: AdamW's peak rate.
        weight_decay: AdamW's weight decay.
        batch_size: Rows in a step; by default it follows from the number of rows.
        steps_per_round: The most steps for a member; by default it follows from the rows too.
        validation_fraction: Without an `eval_set`, the share of rows that picks the prefix.
        accelerator: "cpu", "cuda", or "auto" for CUDA where there is one.
        devices: 1, or a list with the number of one GPU.
    """

    learner: str | LearnerFactory = DEFAULT_LEARNER
    learner_args: dict[str, Any] | None = None
    learning_rate: float = 7e-3
    weight_decay: float = 0.2
    batch_size: int | None = None
    steps_per_round: int | None = None
    validation_fraction: float = 0.1
    accelerator: str = "auto"
    devices: int | list[int] = 1

    def blueprint(self) -> Blueprint:
        return Blueprint.of(self.learner, **(self.learner_args or {}))

    def plain_options(self) -> dict[str, Any]:
        """The options as JSON values, with code named but left out."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        if callable(self.surrogate):
            options["surrogate"] = f"<{getattr(self.surrogate, '__name__', 'custom')}>"
        learner = self.blueprint()
        return options | {"learner": learner.name, "learner_args": plain_values(learner.arguments)}


def resolve_accelerator(accelerator: str) -> str:
    """CUDA or the CPU. Lightning's own "auto" could pick MPS, which has no float64."""
    check_choice("accelerator", accelerator, ["auto", "cpu", "cuda", "gpu"])
    if accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise ValueError(f"accelerator is {accelerator!r}, but torch finds no CUDA device")
    return "cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu"
