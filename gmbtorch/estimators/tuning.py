"""A small hyperparameter search for tables. Each trial is a pilot: one member, trained briefly."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from torch import Tensor

from gmbtorch.estimators import defaults
from gmbtorch.estimators.config import changed_options
from gmbtorch.estimators.defaults import (
    AMPLE_ROWS,
    HEAVY,
    LIGHT,
    MEDIUM,
    Regularisation,
    fill,
    fill_args,
)
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.round_tuning import tune_rounds
from gmbtorch.estimators.trials import Pilots, Trial
from gmbtorch.learners import NETWORKS, PeriodicMLP
from gmbtorch.members.spec import as_specs
from gmbtorch.targets import Target

_MIN_PILOT_ROWS = 100
_AMPLE_SIGNAL_ROWS = 5000
_WIDE_TABLE = 50
_SMOOTH, _FINER = 0.1, (1.0, 5.0)  # Bandwidths.
_FINE_WAVES = {"bandwidth": 3.0, "n_frequencies": 32}
_MUCH_NOISE = 0.4  # The share of the variation that a line leaves unexplained.
_CLEAR_SIGNAL, _FAINT_SIGNAL = 0.15, 0.85  # Shares of it that a pilot leaves unexplained.
_CLEAR_MARGIN = 1.5  # In standard errors.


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
        return defaults.without_pilots(options, len(x), pilots.unexplained_by_line)

    is_periodic, best = networks[0] is PeriodicMLP, None
    if is_periodic and x.shape[1] >= _WIDE_TABLE and (used := pilots.related_features()):
        narrow = fill_args(options, [PeriodicMLP], used=used)
        candidates = [MEDIUM.apply(options), MEDIUM.apply(narrow)]
        best = _improve(None, candidates, pilots)
        options = options if best.options is candidates[0] else narrow
    if is_faint:
        return _tune_from_smooth(options, _strengths_for_faint(len(x)), pilots)
    best = _tune_regularisation(options, best, pilots)
    if best.unexplained > _FAINT_SIGNAL and not target.is_one_hot and len(x) < AMPLE_ROWS:
        # Short pilots cannot rank settings here, and favour those that a member would overfit with.
        return _with_waves(HEAVY.apply(options), bandwidth=1.0)
    if is_periodic and changed_options(_with_waves(options, bandwidth=_SMOOTH), options):
        best = _tune_smoothness(best, pilots, has_ample_signal and defaults.has_few_features(x))
    # With the usual bandwidth on record too, the tuned options repeat the fit without a search.
    best = best._replace(options=_with_waves(best.options, bandwidth=1.0))
    return tune_rounds(given, best, pilots, target, x)


def _tune_regularisation(options: EstimatorOptions, medium: Trial | None, pilots: Pilots) -> Trial:
    """Choose the regularisation. The trial of the `medium` one may be known already.

    An ensemble averages out what a single pilot overfits of a clear signal. There the light one is
    kept unless another beats it clearly.
    """
    candidates = [strength.apply(options) for strength in (MEDIUM, LIGHT, HEAVY)]
    trials = _trials(medium, candidates, pilots)
    medium, light = next(trials), next(trials, None)
    if light is None:  # The user has set all that differs between them.
        return medium
    if light.unexplained < _CLEAR_SIGNAL:
        return medium if medium.beats(light, _CLEAR_MARGIN) else light
    return next((trial for trial in chain([light], trials) if trial.beats(medium)), medium)


def _tune_smoothness(best: Trial, pilots: Pilots, is_dense: bool) -> Trial:
    """Try slower and faster waves. Where the signal is clear, the slow ones get SiLU layers."""
    is_clear = best.unexplained < _CLEAR_SIGNAL
    slow: dict[str, Any] = {"bandwidth": _SMOOTH} | ({"activation": "silu"} if is_clear else {})
    smooth, fine = _with_waves(best.options, **slow), _with_waves(best.options, **_FINE_WAVES)
    if not (is_clear and is_dense):
        return _improve(best, [smooth, fine], pilots)
    # Rows that lie densely support fine waves, but a pilot is too short to learn those.
    (trial,) = pilots.run([smooth])
    if best.beats(trial, _CLEAR_MARGIN):
        return best._replace(options=fine)
    return trial if trial.beats(best) else best


def _with_waves(options: EstimatorOptions, **arguments: Any) -> EstimatorOptions:
    return fill_args(options, [PeriodicMLP], **arguments)


def _strengths_for_faint(n_rows: int) -> list[Regularisation]:
    return [MEDIUM, HEAVY, LIGHT] if n_rows >= AMPLE_ROWS else [HEAVY, MEDIUM]


def _smooth(
    options: EstimatorOptions, strength: Regularisation, bandwidth: float = _SMOOTH
) -> EstimatorOptions:
    return strength.apply(_with_waves(options, bandwidth=bandwidth))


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
    trials = _trials(best, candidates, pilots)
    baseline = next(trials)
    return next((trial for trial in trials if trial.beats(baseline)), baseline)


def _trials(
    known: Trial | None, candidates: list[EstimatorOptions], pilots: Pilots
) -> Iterator[Trial]:
    """Yield the `known` trial or else the first candidate's, then those of any that differ."""
    baseline = known.options if known else candidates[0]
    others = [options for options in candidates if changed_options(options, baseline)]
    return chain([known], pilots.run(others)) if known else pilots.run([baseline, *others])
