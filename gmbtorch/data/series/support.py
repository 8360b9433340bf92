"""The values that series can take."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from gmbtorch.distributions.binning import Bounds, check_bounds

_MIN_TOP_SHARE = 0.9


class Limits(NamedTuple):
    """The support for each of a batch of windows, all `[batch, 1]`."""

    lower: Tensor
    upper: Tensor
    whole: Tensor


@dataclass
class Support:
    """
    Attributes:
        given: The user's bounds, which always hold.
        inferred: Bounds that the training values suggest. A window whose past breaks one is free
            of it, as it is of `whole`.
        whole: Whether the training values are whole numbers.
    """

    given: list[float]
    inferred: list[float]
    whole: bool

    @classmethod
    def fit(cls, values: Tensor, bounds: Bounds) -> Self:
        """From the known `values` `[n]`. Amounts start at 0, and shares end at 1."""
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
        """For windows with this `past` `[batch, context]`."""
        given, inferred = past.new_tensor(self.given), past.new_tensor(self.inferred)
        broken = torch.stack([(past < inferred[0]).any(1), (past > inferred[1]).any(1)], dim=1)
        if self.inferred[0] == self.inferred[1]:
            broken = broken.any(1, keepdim=True)
        lower, upper = given.where(broken, inferred).split(1, dim=1)
        whole = ~(past.frac().abs() > 0).any(1, keepdim=True) & self.whole
        return Limits(lower, upper, whole)
