"""Choose whether a table's members build on each other, and how strongly rows are reweighted."""

from dataclasses import replace

from torch import Tensor

from gmbtorch.estimators import defaults
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.trials import Pilots, Trial
from gmbtorch.targets import Target

# Shares of the variation that a pilot leaves unexplained.
_NOISE_FREE, _VERY_LOW_NOISE, _LOW_NOISE = 0.002, 0.03, 0.08
_LONGER = 3
# The score must fall by this share on the way to a member's steps, and then to three times as many.
_FIRST_GAIN, _SECOND_GAIN = 0.15, 0.05
_MIN_CALIBRATED_ROWS = 250  # Warm members are calibrated on just a tenth of the rows.


def tune_rounds(
    given: EstimatorOptions, best: Trial, pilots: Pilots, target: Target, x: Tensor
) -> EstimatorOptions:
    """Return the options of the `best` pilot with those of the rounds. `given` are the user's."""
    options = best.options
    if options.epsilon != "auto" or options.geometry == "vote":
        return options
    # Reweighting pays where a miss is the learner's fault, and harms where it is noise. A binned
    # outcome always has noise.
    if best.unexplained < _NOISE_FREE and not target.is_one_hot:
        exact = defaults.for_exact_target(given, options, x)
        # Faint noise would look the same so far, but longer training could not remove it.
        (longer,) = pilots.run([_lengthened(exact)])
        if longer.unexplained < best.unexplained / _LONGER:
            return defaults.for_worst_rows(exact, len(x))
    if best.unexplained < _LOW_NOISE and not target.is_ordered:
        options = defaults.fill(options, shrinkage=0.25)

    is_open = given.start == given.steps_per_round == "auto"
    has_rows = len(x) >= _MIN_CALIBRATED_ROWS or not target.is_density
    if is_open and has_rows and _longer_training_pays(best, pilots):
        options = defaults.for_long_training(given, options)
        return options if target.is_density else defaults.fill(options, validation_fraction=0.0)
    return options


def _longer_training_pays(short: Trial, pilots: Pilots) -> bool:
    """Return whether the held-out score keeps falling, up to three times a member's steps.

    It must fall by more than fresh members would gain from averaging out each other's errors.
    """
    if short.unexplained >= _VERY_LOW_NOISE:
        return False
    (member,) = pilots.run([_lengthened(short.options)])
    if not _gains(member, short, _FIRST_GAIN):
        return False
    options = _lengthened(member.options)
    # As much decay over the whole run as a member has.
    (long,) = pilots.run([replace(options, weight_decay=float(options.weight_decay) / _LONGER)])
    return _gains(long, member, _SECOND_GAIN)


def _lengthened(options: EstimatorOptions) -> EstimatorOptions:
    return replace(options, steps_per_round=_LONGER * int(options.steps_per_round))


def _gains(trial: Trial, before: Trial, share: float) -> bool:
    return trial.beats(before) and trial.score < (1 - share) * before.score
