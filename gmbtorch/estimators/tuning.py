"""A small hyperparameter search for tables. Each trial is a pilot: one member, trained briefly."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from torch import Tensor

from gmbtorch.estimators import defaults
from gmbtorch.estimators.config import changed_options
from gmbtorch.estimators.defaults import (
    HEAVY,
    LIGHT,
    MEDIUM,
    MINIMAL,
    Preset,
    Regularisation,
    fill,
    fill_args,
)
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.learners import NETWORKS, PeriodicMLP
from gmbtorch.members.spec import as_specs
from gmbtorch.targets import Target

_MIN_PILOT_ROWS = 100
_AMPLE_ROWS, _AMPLE_SIGNAL_ROWS = 2000, 5000
_WIDE_TABLE = 50
_BANDWIDTHS, _FINER = (0.1, 5.0), (1.0, 5.0)
_MUCH_NOISE = 0.4  # The share of the variation that a line leaves unexplained.
_NOISE_FREE, _LOW_NOISE = 0.002, 0.08  # Shares of the variation that a pilot leaves unexplained.
_LONGER = 3  # Without noise, this many times the steps must divide that share by as much.


class Trial(NamedTuple):
    """How a pilot did on the tuning rows, which it never saw.

    Attributes:
        scores: `[n]`, weighted. Lower is better.
        unexplained: Its mean squared divergence, divided by that of predicting the rows' mean.
    """

    options: EstimatorOptions
    scores: Tensor
    unexplained: float

    def beats(self, other: "Trial") -> bool:
        """Return whether this trial scores better by at least half a standard error."""
        gains = other.scores - self.scores
        return bool(gains.mean() > gains.std(correction=0).nan_to_num() / len(gains) ** 0.5 / 2)


class Pilots(Protocol):
    """What the search may ask of the data."""

    def run(self, candidates: Sequence[EstimatorOptions]) -> Iterator[Trial]: ...

    def related_features(self) -> list[int]: ...

    def unexplained_by_line(self) -> float: ...


def tune(
    given: EstimatorOptions,
    pilots: Pilots,
    target: Target,
    x: Tensor,
    is_grouped: bool = False,
    is_censored: bool = False,
) -> EstimatorOptions:
    """Choose the options that are "auto", for a table with the features `x` `[n, features]`."""
    preset = defaults.PRESETS[given.preset]
    given = defaults.for_folds(given, len(x), is_grouped or target.is_ordered)
    if target.needs_exposure:  # No row has a true point that a member could miss.
        given = fill(given, shrinkage=0.0)
    if target.is_mostly_one_value:
        given = defaults.for_rare_outcomes(given, len(x), 1 - target.atom_share)
    if len(x) < _MIN_PILOT_ROWS:
        return defaults.for_tiny_table(given, preset, x, pilots.unexplained_by_line())
    options = defaults.for_table(given, preset, x)
    networks = [spec.factory for spec in as_specs(given.learner) if spec.factory in NETWORKS]
    has_ample_signal = len(x) >= _AMPLE_SIGNAL_ROWS and not (
        is_grouped or target.is_mostly_one_value
    )
    # Bounds and exposures blur what a noisy outcome shows, so the search starts from a smooth fit.
    is_faint = (is_censored or target.needs_exposure) and pilots.unexplained_by_line() > _MUCH_NOISE
    if is_faint and not (preset.pilots and networks):
        return _smooth(options, _strengths_for_faint(len(x))[0])
    if networks and not preset.pilots and has_ample_signal:
        return defaults.for_fast_large_table(given, x, pilots.unexplained_by_line)
    if not (preset.pilots and networks):
        return (LIGHT if len(x) >= _AMPLE_ROWS else MEDIUM).apply(options)

    is_periodic, best = networks[0] is PeriodicMLP, None
    if is_periodic and x.shape[1] >= _WIDE_TABLE and (used := pilots.related_features()):
        narrow = fill_args(options, [PeriodicMLP], used=used)
        candidates = [MEDIUM.apply(options), MEDIUM.apply(narrow)]
        best = _improve(None, candidates, pilots)
        options = options if best.options is candidates[0] else narrow
    if is_faint:
        return _tune_from_smooth(options, _strengths_for_faint(len(x)), pilots)
    best = _improve(best, [strength.apply(options) for strength in (MEDIUM, LIGHT, HEAVY)], pilots)
    if is_periodic:
        scaled = [fill_args(best.options, [PeriodicMLP], bandwidth=b) for b in _BANDWIDTHS]
        best = _improve(best, scaled, pilots)

    # Reweighting pays where a miss is the learner's fault, and harms where it is noise. A binned
    # outcome always has noise.
    if options.epsilon != "auto" or options.geometry == "vote" or target.is_ordered:
        return best.options
    if best.unexplained < _NOISE_FREE and not target.is_one_hot:
        # Warm members go on where the last one stopped, so the rounds can be short and many.
        smooth = preset.network_args | {"activation": "silu", "n_branches": 2, "depth": 4}
        brisk = Preset(3 * preset.n_rounds, 0.45 * preset.effort, False, smooth)
        exact = MINIMAL.apply(defaults.for_table(given, brisk, x))
        for spec in as_specs(best.options.learner, best.options.learner_args):
            exact = fill_args(exact, {spec.factory} & set(NETWORKS), **spec.arguments)
        # Faint noise would look the same so far, but longer training could not remove it.
        steps = _LONGER * int(options.steps_per_round)
        (longer,) = pilots.run([replace(exact, steps_per_round=steps)])
        if longer.unexplained < best.unexplained / _LONGER:
            return fill(exact, shrinkage=1.5, start="warm", monitor="tail")
    return fill(best.options, shrinkage=0.25) if best.unexplained < _LOW_NOISE else best.options


def _strengths_for_faint(n_rows: int) -> list[Regularisation]:
    return [MEDIUM, HEAVY, LIGHT] if n_rows >= _AMPLE_ROWS else [HEAVY, MEDIUM]


def _smooth(
    options: EstimatorOptions, strength: Regularisation, bandwidth: float = _BANDWIDTHS[0]
) -> EstimatorOptions:
    return strength.apply(fill_args(options, [PeriodicMLP], bandwidth=bandwidth))


def _tune_from_smooth(
    options: EstimatorOptions, strengths: list[Regularisation], pilots: Pilots
) -> EstimatorOptions:
    """Choose among the `strengths` for a smooth network, and then try finer waves."""
    candidates = [_smooth(options, strength) for strength in strengths]
    best = _improve(None, candidates, pilots)
    strength = strengths[candidates.index(best.options)]
    return _improve(best, [_smooth(options, strength, b) for b in _FINER], pilots).options


def _improve(best: Trial | None, candidates: list[EstimatorOptions], pilots: Pilots) -> Trial:
    """Return the first candidate that beats `best`, or else `best`, which defaults to the first."""
    baseline = best.options if best else candidates[0]
    others = [options for options in candidates if changed_options(options, baseline)]
    trials = pilots.run(others if best else [baseline, *others])
    best = best or next(trials)
    return next((trial for trial in trials if trial.beats(best)), best)
