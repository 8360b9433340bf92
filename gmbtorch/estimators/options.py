"""The options that all the estimators share."""

from dataclasses import dataclass
from typing import Any, Literal

from gmbtorch.boosting.options import Auto, BoostingOptions
from gmbtorch.learners import DEFAULT_LEARNER
from gmbtorch.members.spec import Learners


@dataclass(kw_only=True, eq=False, repr=False)
class EstimatorOptions(BoostingOptions):
    """How members are trained, and where.

    Args:
        preset: Trades time for accuracy: "fast", "balanced" or "best".
        learner: A module class that takes `in_features` and `out_features`, the name of a built-in
            learner, or a list of these for the rounds to take in turn. The default is
            "periodic_mlp" for tables, and "seasonal_mlp" for series.
        learner_args: Further arguments for the learner. For a list of learners, a list of dicts.
        learning_rate: The optimiser's peak rate. The rate ramps up, and then falls linearly. For
            a table, "auto" lets short pilot fits choose.
        weight_decay: As in AdamW. For a table, "auto" lets the pilots choose.
        batch_size: The rows in a step. "auto" is 128, or 256 from 2,000 rows, or 512 from 100,000.
            For series it counts windows, and "auto" is 64.
        steps_per_round: The most steps that a member trains for. "auto" is `18 * rows ** 0.4` and
            at least 261, times the preset's factor. Series take a sixth of that, where a row is
            one step of a window.
        validation_fraction: The share of the rows that picks how many members to keep, if there is
            no `eval_set`. In a table that is at most 20,000 rows, and none if under 5. "auto" is
            0.1 with warm starts, a `monitor` that you name, or `shrinkage * n_rounds > 2`.
            Otherwise every row is boosted and every member is kept.
        missing_values: Numbers that stand for a missing value in any column, such as `[-200]`. By
            default a target that seems to hold such a number is refused; `[]` says that it is real.
        accelerator: "cpu", "cuda", or "auto" for CUDA where there is one, unless a built-in learner
            has under 20,000 rows. Apple's MPS lacks float64, and is not used.
        devices: How many processes train on each machine, or a list of GPU numbers; -1 is all GPUs.
        num_nodes: How many machines train.
        strategy: The Lightning strategy: "auto", "ddp" or "ddp_find_unused_parameters_true".
        precision: "32-true", "bf16-mixed" or "16-mixed", for the learner's training steps. Row
            weights, medians and certificates always keep full precision.
        verbose: Whether a fit of over two seconds shows a progress bar, in a terminal or a
            notebook. Nothing is ever written to a file or a pipe.
    """

    preset: Literal["fast", "balanced", "best"] = "balanced"
    learner: Learners = DEFAULT_LEARNER
    learner_args: dict[str, Any] | list[dict[str, Any]] | None = None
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
    verbose: bool = True
