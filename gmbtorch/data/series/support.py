"""Infer the support of the series: their bounds, and whether their values are integers."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from gmbtorch.distributions.binning import Bounds, check_bounds
from gmbtorch.utils.devices import constant

# Values in [0, 1] count as proportions, with the upper bound 1, only if the largest reaches this.
_MIN_TOP_SHARE = 0.9


class Limits(NamedTuple):
    """Hold the support of each window in a batch.

    Attributes:
        lower: `[batch, 1]`, the lower bound.
        upper: `[batch, 1]`, the upper bound.
        whole: `[batch, 1]`, whether the values must be integers.
    """

    lower: Tensor
    upper: Tensor
    whole: Tensor


@dataclass
class Support:
    """Describe the values that forecasts may take.

    Attributes:
        given: The user's lower and upper bound, which always apply.
        inferred: The bounds that the training values suggest, or the user's where those are set.
            An inferred bound does not apply to a window whose past violates it.
        whole: Whether all training values are integers. This constraint does not apply to a window
            whose past contains a fraction.
    """

    given: list[float]
    inferred: list[float]
    whole: bool

    @classmethod
    def fit(cls, values: Tensor, bounds: Bounds) -> Self:
        """Infer the support from the known training `values` `[n]` and the user's `bounds`.

        Non-negative values get the lower bound 0, and proportions also get the upper bound 1. A
        constant gets its own value as both bounds.
        """
        least, most = float(values.min()), float(values.max())
        whole = bool((values == values.round()).all())
        lower = 0.0 if least >= 0 else -math.inf
        upper = 1.0 if least >= 0 and _MIN_TOP_SHARE <= most <= 1 else math.inf
        inferred = [least, most] if least == most else [lower, upper]
        given = check_bounds(bounds, least, most)
        return cls(
            list(given),
            [
                guess if bound is None else bound
                for guess, bound in zip(inferred, bounds, strict=True)
            ],
            whole,
        )

    def limits(self, past: Tensor) -> Limits:
        """Return the support of each window, given the windows' `past` `[batch, context]`."""
        given, inferred = constant([self.given, self.inferred], past)
        broken = torch.stack([(past < inferred[0]).any(1), (past > inferred[1]).any(1)], dim=1)
        if self.inferred[0] == self.inferred[1]:
            broken = broken.any(1, keepdim=True)
        lower, upper = given.where(broken, inferred).split(1, dim=1)
        whole = ~(past.frac().abs() > 0).any(1, keepdim=True) & self.whole
        return Limits(lower, upper, whole)
