"""Say in plain words whether a model beats its baseline, and whether its forecasts hold."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gmbtorch.utils.wording import percent, readable

# A finding must be beyond chance, by this many standard errors, and large enough to matter.
_SIGNIFICANT_GAIN, _SIGNIFICANT_FAULT = 2, 3
_MATERIAL_BIAS = 0.05  # Of the mean size of the values, or of their deviation if that is less.
_MATERIAL_ODDS = 1.6
_CHECKED_LEVELS = 0.01, 0.1, 0.5, 0.9, 0.99


class Verdict(NamedTuple):
    """What the scores say.

    Attributes:
        is_good: Whether the model beats the baseline, and no fault was found.
        headline: One sentence.
        findings: The evidence, a sentence each.
    """

    is_good: bool
    headline: str
    findings: list[str]

    def __str__(self) -> str:
        return " ".join([self.headline, *self.findings])


def judge(losses: pd.DataFrame, score: str, baseline: str, faults: list[str]) -> Verdict:
    """Return the verdict on some held-out rows.

    Args:
        losses: Each row's loss for the "model" and the "baseline", and its "weight".
        score: The name of that loss.
        baseline: What to call the baseline.
        faults: Any other findings against the model.
    """
    ours, theirs = (
        np.average(losses[name], weights=losses.weight) for name in ("model", "baseline")
    )
    gain, error = mean_and_error(losses.baseline - losses.model, losses.weight)
    is_better = gain > _SIGNIFICANT_GAIN * error
    if is_better:
        skill = f"beats {baseline}"
    elif gain < -_SIGNIFICANT_GAIN * error:
        skill = f"is worse than {baseline}"
    else:
        skill = f"is not clearly better than {baseline}"
    figures = f"Its {score} is {readable(ours)}, against {readable(theirs)}"
    if theirs > 0 and math.isfinite(error):
        change = f"{percent(abs(gain) / theirs)} {'lower' if gain > 0 else 'higher'}"
        figures += f": {change}, give or take {percent(error / theirs)}"
    headline = f"The model {skill}."
    if faults:
        joint = "although" if is_better else "and"
        headline = f"The forecasts do not hold on these rows, {joint} the model {skill}."
    return Verdict(is_better and not faults, headline, [*faults, f"{figures}."])


def outcome_faults(outcomes: pd.DataFrame) -> list[str]:
    """Return the faults in forecasts of numbers, from a frame as `outcome_columns` gives it."""
    return [*_biased_mean(outcomes), *_missed_quantiles(outcomes)]


def rate_faults(stated: pd.DataFrame, truth: pd.DataFrame, weights: np.ndarray) -> list[str]:
    """Return the class whose rate is furthest off, if any is. Both frames are `[n, classes]`."""
    expected, found = (np.average(frame, axis=0, weights=weights) for frame in (stated, truth))
    n_rows = _effective_rows(weights)
    worst = int(np.argmax(np.abs(found - expected)))
    if not _is_off(expected[worst], found[worst], n_rows) or abs(found - expected)[worst] < 0.01:
        return []
    rates = f"{percent(expected[worst])} of the rows, but is {percent(found[worst])}"
    return [f"Class {stated.columns[worst]} is forecast for {rates}."]


def mean_and_error(values: ArrayLike, weights: ArrayLike) -> tuple[float, float]:
    """Return the weighted mean of `values` `[n]`, and its standard error."""
    values, shares = np.asarray(values), np.asarray(weights) / np.asarray(weights).sum()
    mean = float(shares @ values)
    if len(values) < 2:
        return mean, math.inf
    return mean, float(np.linalg.norm(shares * (values - mean))) * math.sqrt(
        len(values) / (len(values) - 1)
    )


def _biased_mean(outcomes: pd.DataFrame) -> Iterator[str]:
    y, shares = outcomes["y"], outcomes["weight"] / outcomes["weight"].sum()
    bias, error = mean_and_error(outcomes["mean"] - y, shares)
    # Rows that happen to lack a large value understate the error, so the forecasts have a say too.
    error = max(error, math.sqrt(shares**2 @ outcomes["variance"]))
    actual = shares @ y
    size = min(shares @ y.abs(), 2 * math.sqrt(shares @ (y - actual) ** 2))
    if abs(bias) > max(_SIGNIFICANT_FAULT * error, _MATERIAL_BIAS * size):
        averages = f"{readable(actual + bias)}, where the true values average {readable(actual)}"
        yield f"The mean is too {'high' if bias > 0 else 'low'}: it averages {averages}."


def _missed_quantiles(outcomes: pd.DataFrame) -> Iterator[str]:
    """Yield the quantile that is furthest off in each tail."""
    n_rows = _effective_rows(outcomes["weight"])
    worst: dict[str, tuple[float, str]] = {}
    for level in _CHECKED_LEVELS:
        side, expected = ("below", level) if level <= 0.5 else ("above", 1 - level)
        is_beyond = outcomes["pit"] < level if side == "below" else outcomes["pit"] > level
        found = float(np.average(is_beyond, weights=outcomes["weight"]))
        if _is_off(expected, found, n_rows):
            text = f"{percent(found)} of the values lie {side} the {level} quantile"
            finding = abs(_log_odds(found, expected)), f"{text}, where {percent(expected)} should."
            worst[side] = max(finding, worst.get(side, finding))
    yield from (text for _, text in worst.values())


def _is_off(expected: float, found: float, n_rows: float) -> bool:
    """Return whether a share differs from the expected one by more than chance, and by much."""
    error = math.sqrt(expected * (1 - expected) / n_rows)
    is_significant = abs(found - expected) > _SIGNIFICANT_FAULT * error + 1 / n_rows
    return is_significant and abs(_log_odds(found, expected)) > math.log(_MATERIAL_ODDS)


def _log_odds(share: float, expected: float) -> float:
    """Return the log odds ratio. A margin keeps slips in the far tail from looking large."""
    margin = 0.01
    return math.log(
        (share + margin) / (1 - share + margin) * (1 - expected + margin) / (expected + margin)
    )


def _effective_rows(weights: ArrayLike) -> float:
    weights = np.asarray(weights)
    return float(weights.sum() ** 2 / np.square(weights).sum())
