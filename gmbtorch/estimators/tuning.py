"""Settle an estimator's "auto" options, from its preset and from short pilot fits."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from gmbtorch.estimators.options import PRESETS, EstimatorOptions, Preset
from gmbtorch.estimators.screening import many_valued
from gmbtorch.learners import NETWORKS, PeriodicMLP
from gmbtorch.targets import Target
from gmbtorch.training.data import default_batch_size, default_steps

_MIN_PILOT_ROWS = 100
_AMPLE_ROWS = 2000
_WIDE_TABLE = 50
_ROWS_PER_RARE_ROW = 10
_BANDWIDTHS = 0.1, 5.0
# Shares of the variation that a pilot leaves unexplained.
_NOISE_FREE, _LOW_NOISE = 0.002, 0.08
_LONGER = 3  # A pilot this many times longer must leave as many times less.


class Regularisation(NamedTuple):
    """A degree of regularisation. `decay` is the weight decay times a member's steps."""

    learning_rate: float
    decay: float
    dropout: float
    input_dropout: float

    def apply(self, options: EstimatorOptions) -> EstimatorOptions:
        dropouts = {"dropout": self.dropout, "input_dropout": self.input_dropout}
        return options.filled(
            learning_rate=self.learning_rate,
            weight_decay=self.decay / max(int(options.steps_per_round), default_steps(0)),
            learner_args=dropouts if options.blueprint().factory in NETWORKS else {},
        )


_NONE = Regularisation(0.012, 3, 0.0, 0.0)
_LIGHT = Regularisation(0.012, 200, 0.0, 0.0)
_MEDIUM = Regularisation(0.012, 250, 0.1, 0.0)
_HEAVY = Regularisation(0.004, 700, 0.3, 0.15)


class Trial(NamedTuple):
    """How a pilot fared on rows that it never saw.

    Attributes:
        scores: `[n]`, weighted; lower is better.
        unexplained: Its mean squared divergence, over that of the rows' mean.
    """

    options: EstimatorOptions
    scores: Tensor
    unexplained: float

    def beats(self, other: "Trial") -> bool:
        """By half a standard error."""
        gains = other.scores - self.scores
        return bool(gains.mean() > gains.std().nan_to_num() / len(gains) ** 0.5 / 2)


Pilot = Callable[[EstimatorOptions], Trial]


def tune(
    given: EstimatorOptions,
    target: Target,
    x: Tensor,
    pilot: Pilot,
    screen: Callable[[], list[int]],
) -> EstimatorOptions:
    """The options to boost the rows `x` `[n, features]` with. What the user has set stays.

    `screen` names the promising features, from the rows that pilots train on.
    """
    preset, factory = PRESETS[given.preset], given.blueprint().factory
    if target.is_mostly_one_value:
        given = _for_rare_outcomes(given, preset, len(x), 1 - target.atom_share)
    options = _sized(given, preset, x)
    if not (preset.pilots and factory in NETWORKS and len(x) >= _MIN_PILOT_ROWS):
        return (_LIGHT if len(x) >= _AMPLE_ROWS else _MEDIUM).apply(options)

    best = pilot(_MEDIUM.apply(options))
    if factory is PeriodicMLP and x.shape[1] >= _WIDE_TABLE and (used := screen()):
        narrow = options.filled(learner_args={"used": used})
        if (trial := _improve(best, [_MEDIUM.apply(narrow)], pilot)) is not best:
            best, options = trial, narrow
    best = _improve(best, [_LIGHT.apply(options), _HEAVY.apply(options)], pilot)
    if factory is PeriodicMLP:
        scaled = [best.options.filled(learner_args={"bandwidth": b}) for b in _BANDWIDTHS]
        best = _improve(best, scaled, pilot)

    # Reweighting pays where a miss is the learner's fault, and harms where it is noise.
    if options.epsilon != "auto" or options.geometry == "vote" or not target.can_be_exact:
        return best.options
    if best.unexplained < _NOISE_FREE and not target.is_one_hot:
        # Warm members go on where the last one stopped, so the rounds can be short and many.
        smooth = preset.learner_args | {"activation": "silu", "n_branches": 2, "depth": 4}
        brisk = Preset(3 * preset.n_rounds, 0.45 * preset.effort, False, smooth)
        exact = _NONE.apply(_sized(given, brisk, x)).filled(best.options.learner_args)
        # Faint noise would look the same so far, but longer training could not remove it.
        longer = pilot(exact.replace(steps_per_round=_LONGER * int(options.steps_per_round)))
        if longer.unexplained < best.unexplained / _LONGER:
            return exact.filled(shrinkage=1.5, start="warm", monitor="tail")
    return best.options.filled(shrinkage=0.25) if best.unexplained < _LOW_NOISE else best.options


def _for_rare_outcomes(
    options: EstimatorOptions, preset: Preset, n_rows: int, rare_share: float
) -> EstimatorOptions:
    """For a target that is mostly one value, as claims are zero."""
    # The few other rows hold the information, and more steps would only memorise them.
    informative_rows = round(n_rows * min(1, _ROWS_PER_RARE_ROW * rare_share))
    options = options.filled(steps_per_round=round(preset.effort * default_steps(informative_rows)))
    # Every member misses those rows, so each round of reweighting would raise their rate.
    return options.filled(shrinkage=0.0) if options.epsilon == "auto" else options


def _sized(options: EstimatorOptions, preset: Preset, x: Tensor) -> EstimatorOptions:
    factory = options.blueprint().factory
    if factory is PeriodicMLP:
        options = options.filled(learner_args={"embedded": many_valued(x)})
    return options.filled(
        n_rounds=preset.n_rounds,
        batch_size=default_batch_size(len(x)),
        steps_per_round=round(preset.effort * default_steps(len(x))),
        learner_args=preset.learner_args if factory in NETWORKS else {},
    )


def _improve(best: Trial, moves: list[EstimatorOptions], pilot: Pilot) -> Trial:
    """The first of the moves that helps, if any does. The others lead the opposite way."""
    for options in moves:
        is_new = options.changes_from(best.options)
        if is_new and (trial := pilot(options)).beats(best):
            return trial
    return best
