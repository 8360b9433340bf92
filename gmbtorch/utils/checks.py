"""Argument checks, whose error messages state the rule and the value received."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}")


def check_integer(name: str, value: Any, least: int, also: Collection[Any] = ()) -> None:
    """Raise unless `value` is an integer of at least `least`, or is in `also`, such as "auto"."""
    if not (int(value) >= least if isinstance(value, Integral) else value in also):
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")


def check_number(
    name: str,
    value: Any,
    least: float = -math.inf,
    above: float = -math.inf,
    below: float = math.inf,
) -> None:
    """Raise unless `value` is a number with `least <= value` and `above < value < below`."""
    if not isinstance(value, Real) or not (least <= float(value) and above < float(value) < below):
        span = f"[{least}, {below})" if least > above else f"({above}, {below})"
        raise ValueError(f"{name} must be a number in {span}, got {value!r}")


def check_weights(weights: Any, n_rows: int) -> NDArray[np.float64]:
    """Validate the sample weights and return a float64 copy `[n_rows]`, or ones for None."""
    if n_rows == 0:
        raise ValueError("the data are empty: they have no rows")
    weights = np.ones(n_rows) if weights is None else np.asarray(weights, dtype=np.float64).copy()
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must be [{n_rows}], got {list(weights.shape)}")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("sample_weight must be finite, non-negative and not all zero")
    return weights
