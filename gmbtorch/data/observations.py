"""Outcomes that were not seen plainly: they are censored, or were gathered over an exposure.

Plain outcomes are a tensor `y` `[n]`. Others are packed into the columns of one tensor `[n, 2]` or
`[n, 3]`, so that every batch, split and fingerprint carries the extra columns along.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Observations(NamedTuple):
    """What is known about n outcomes.

    Attributes:
        values: `[n]`.
        is_censored: `[n]`, true where the outcome is only known to be at least its value.
        exposure: `[n]`, such as the years over which each outcome was gathered.
    """

    values: Tensor
    is_censored: Tensor | None = None
    exposure: Tensor | None = None

    @classmethod
    def unpack(cls, y: Tensor) -> Self:
        """Undo `pack`."""
        if y.ndim == 1:
            return cls(y)
        return cls(y[:, 0], y[:, 1] > 0, y[:, 2] if y.shape[1] > 2 else None)

    def pack(self) -> Tensor:
        """Return the `y` that an ordered target takes: `[n]`, `[n, 2]` or `[n, 3]`."""
        values, is_censored, exposure = self
        if is_censored is None and exposure is None:
            return values
        flags = torch.zeros_like(values) if is_censored is None else is_censored.to(values.dtype)
        return torch.stack([values, flags] + ([] if exposure is None else [exposure]), dim=1)


def values_of(y: Tensor) -> Tensor:
    """Return the values `[n]` of outcomes `y`, whether they are plain or packed."""
    return y if y.ndim == 1 else y[:, 0]
