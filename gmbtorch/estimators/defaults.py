"""The default sizes and rates of a fit. What the user has set is always left alone."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from gmbtorch.boosting.config import DEFAULT_ROUNDS
from gmbtorch.boosting.rates import DEFAULT_RATE
from gmbtorch.boosting.sizes import default_batch_size, default_steps
from gmbtorch.data.series.windows import Windowing
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.screening import many_valued
from gmbtorch.learners import NETWORKS, PeriodicMLP, SeasonalMLP
from gmbtorch.members.spec import as_specs

_ROWS_PER_RARE_ROW = 10
_FEW_ROWS, _ENOUGH_ROWS, AMPLE_ROWS = 200, 500, 2000
_EXACT_VALIDATION_ROWS = 1000  # Without noise, few rows tell ensembles apart.
_FEW_FEATURES, _LITTLE_NOISE = 5, 0.15


class Preset(NamedTuple):
    """A trade of time for accuracy.

    Attributes:
        effort: Scales a member's default steps.
        pilots: Whether short pilot fits tune the other options to the data.
        network_args: Arguments for the built-in networks for tables.
        series_width: The width of the built-in network for series.
    """

    n_rounds: int
    effort: float
    pilots: bool
    network_args: dict[str, Any]
    series_width: int = 96


PRESETS = {
    "fast": Preset(3, 0.5, False, {"n_branches": 2}),
    "balanced": Preset(DEFAULT_ROUNDS, 0.88, True, {"n_branches": 2}),
    "best": Preset(9, 1.5, True, {"width": 192}, series_width=192),
}


class Regularisation(NamedTuple):
    """Settings that together limit overfitting. `decay` is the weight decay times the steps."""

    learning_rate: float
    decay: float
    dropout: float = 0.0
    input_dropout: float = 0.0

    def apply(self, options: EstimatorOptions) -> EstimatorOptions:
        weight_decay = self.decay / max(int(options.steps_per_round), default_steps(0))
        options = fill(options, learning_rate=self.learning_rate, weight_decay=weight_decay)
        return fill_args(options, NETWORKS, dropout=self.dropout, input_dropout=self.input_dropout)


MINIMAL = Regularisation(DEFAULT_RATE, 3)
LIGHT = Regularisation(DEFAULT_RATE, 200)
MEDIUM = Regularisation(DEFAULT_RATE, 250, 0.1)
HEAVY = Regularisation(0.004, 700, 0.3, 0.15)
_STEPS_PER_ROW_OF_TINY_TABLE = 4
_FOR_SERIES = Regularisation(0.008, 600)
# Strong decay keeps the odds of a sale from falling as low as an ended item needs.
_FOR_IDLE_SERIES, _MANY_IDLE = Regularisation(0.008, 110), 0.03
_SERIES_EFFORT = 0.16  # The rows of series repeat one another, and so need fewer steps.
_SMALL_PANEL = 50_000  # Rows. Fewer take no fewer steps.


def fill(options: EstimatorOptions, **choices: Any) -> EstimatorOptions:
    """Return the options with these choices in place of any that are "auto"."""
    return replace(options, **{k: v for k, v in choices.items() if getattr(options, k) == "auto"})


def fill_args(options: EstimatorOptions, classes: Collection[Any], **args: Any) -> EstimatorOptions:
    """Return the options with any of `args` that the learners of these `classes` still lack."""
    specs = as_specs(options.learner, options.learner_args)
    filled = [(args if spec.factory in classes else {}) | spec.arguments for spec in specs]
    return replace(options, learner_args=filled)


def for_table(options: EstimatorOptions, preset: Preset, x: Tensor) -> EstimatorOptions:
    """Choose the sizes for a table with the features `x` `[n, features]`."""
    options = _sized(options, preset, default_batch_size(len(x)), default_steps(len(x)))
    options = fill_args(options, [PeriodicMLP], embedded=many_valued(x))
    return fill_args(options, NETWORKS, **preset.network_args)


def has_few_features(x: Tensor) -> bool:
    """Return whether so few features of `x` `[n, features]` vary that many rows lie densely."""
    return len(many_valued(x)) <= _FEW_FEATURES


def for_folds(options: EstimatorOptions, n_rows: int, needs_many: bool) -> EstimatorOptions:
    """Give each member a fold of its own, in a small table or one that `needs_many` held-out rows.

    Outcomes need them, since they are noisy, and groups do, since their rows are alike.
    """
    if n_rows < _FEW_ROWS:
        return fill(options, members_per_fold=1, holdout=0.2)
    return fill(options, members_per_fold=1) if needs_many else options


def for_tiny_table(
    options: EstimatorOptions, preset: Preset, x: Tensor, unexplained: float
) -> EstimatorOptions:
    """Choose for a table that is too small for pilots: a short training of a smooth network.

    The more of the target a linear model leaves `unexplained`, the stronger the weight decay.
    """
    steps = min(default_steps(len(x)), _STEPS_PER_ROW_OF_TINY_TABLE * max(len(x), 25))
    options = for_table(fill(options, steps_per_round=round(preset.effort * steps)), preset, x)
    regularisation = MEDIUM._replace(decay=min(700 + 5000 * unexplained, 2900))
    return regularisation.apply(fill_args(options, [PeriodicMLP], bandwidth=0.1))


def for_fast_large_table(
    options: EstimatorOptions, x: Tensor, unexplained: Callable[[], float]
) -> EstimatorOptions:
    """Choose for the fast preset, which has no pilots, where the rows are too many to memorise.

    Branches and large folds then add little, and their cost is better spent on steps. Rows that lie
    densely in a few features also support finer waves, unless those could be fitted to noise: a
    linear model must leave little `unexplained`.
    """
    preset = PRESETS["fast"]._replace(effort=0.42, network_args={"n_branches": 1})
    regularisation = LIGHT._replace(learning_rate=0.02)
    if has_few_features(x) and unexplained() < _LITTLE_NOISE:
        preset, regularisation = preset._replace(effort=0.72), regularisation._replace(decay=50)
        options = fill_args(options, [PeriodicMLP], bandwidth=5.0, n_frequencies=32)
    options = for_table(fill(options, holdout=0.05), preset, x)
    return regularisation.apply(options)


def for_rare_outcomes(options: EstimatorOptions, n_rows: int, share: float) -> EstimatorOptions:
    """Choose for a target that has one value in all but a `share` of its rows, as claims do."""
    # The few other rows hold the information, and more steps would only memorise them.
    steps = default_steps(round(n_rows * min(1, _ROWS_PER_RARE_ROW * share)))
    options = fill(options, steps_per_round=round(PRESETS[options.preset].effort * steps))
    # Every member misses those rows, so each round of reweighting would raise their rate.
    return fill(options, shrinkage=0.0) if options.epsilon == "auto" else options


def for_exact_target(
    given: EstimatorOptions, tuned: EstimatorOptions, x: Tensor
) -> EstimatorOptions:
    """Choose a deep, smooth network without regularisation. It keeps the `tuned` embeddings."""
    preset = PRESETS[given.preset]
    smooth = preset.network_args | {"activation": "silu", "n_branches": 2, "depth": 4}
    exact = MINIMAL.apply(for_table(given, preset._replace(network_args=smooth), x))
    for spec in as_specs(tuned.learner, tuned.learner_args):
        exact = fill_args(exact, {spec.factory} & set(NETWORKS), **spec.arguments)
    return exact


def for_worst_rows(options: EstimatorOptions, n_rows: int) -> EstimatorOptions:
    """Choose the rounds for a target without noise: each goes on slowly, on the worst few rows."""
    if options.start == "fresh":
        return fill(options, shrinkage=1.5, monitor="tail")
    options = fill(options, start="warm", head_start=4, warm_rate=0.08, holdout=0.0)
    options = fill(options, validation_fraction=min(0.1, _EXACT_VALIDATION_ROWS / n_rows))
    return fill(options, alpha=0.96, shrinkage=5.0, monitor="tail")


def without_pilots(
    options: EstimatorOptions, n_rows: int, unexplained: Callable[[], float]
) -> EstimatorOptions:
    """Regularise lightly if the rows are many, or enough and a line leaves little `unexplained`."""
    is_light = n_rows >= AMPLE_ROWS or (n_rows >= _ENOUGH_ROWS and unexplained() < _LITTLE_NOISE)
    return (LIGHT if is_light else MEDIUM).apply(options)


def for_long_training(given: EstimatorOptions, tuned: EstimatorOptions) -> EstimatorOptions:
    """Spend the `tuned` fit's steps on one long training, which each later member restarts."""
    n_rounds = PRESETS[given.preset].n_rounds  # So that adding rounds later gives the same model.
    options = replace(tuned, steps_per_round=int(tuned.steps_per_round) // 2)
    if given.weight_decay == "auto":  # As much over the whole run as a fresh member has.
        options = replace(options, weight_decay=float(tuned.weight_decay) / n_rounds)
    return fill(options, start="warm", head_start=n_rounds + 1, warm_rate=1.0, holdout=0.0)


def for_series(
    options: EstimatorOptions, windowing: Windowing, n_windows: int, idle_share: float
) -> EstimatorOptions:
    """Choose the sizes and the rates for series, where `idle_share` of the contexts are all 0."""
    for spec in as_specs(options.learner):
        if spec.built_in and spec.factory is not SeasonalMLP:
            raise ValueError(f"learner {spec.name} is for tables, and cannot read series")
    steps = round(_SERIES_EFFORT * default_steps(max(n_windows * windowing.horizon, _SMALL_PANEL)))
    steps = min(steps, 10 + n_windows // 2)  # Windows overlap, so a few dozen are soon memorised.
    preset = PRESETS[options.preset]
    regularisation = _FOR_IDLE_SERIES if idle_share > _MANY_IDLE else _FOR_SERIES
    options = regularisation.apply(_sized(options, preset, 64, steps))
    shape = {name: getattr(windowing, name) for name in ("context", "horizon", "season")}
    network = {"width": preset.series_width, "dropout": 0.1, "statistics": True}
    return fill_args(options, [SeasonalMLP], **network, **shape)


def _sized(options: EstimatorOptions, preset: Preset, batch: int, steps: int) -> EstimatorOptions:
    n_rounds = max(preset.n_rounds, len(as_specs(options.learner)))
    steps = round(preset.effort * steps)
    return fill(options, n_rounds=n_rounds, batch_size=batch, steps_per_round=steps)
