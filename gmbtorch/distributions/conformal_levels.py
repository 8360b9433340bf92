"""Conformal quantiles for series, from held-out PITs: the forecasts' CDFs at the true values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmbtorch.distributions.base import PredictiveDistribution, check_levels
from gmbtorch.maths.conformal import conformal_quantile

_LEAST_TAIL = 2**-50  # The quantiles at 0 and 1 may be infinite.


class ConformalLevels(NamedTuple):
    """Finds, for each step of the horizon, the level whose quantile holds a wanted share of values.

    Attributes:
        pits: `[n, horizon]`, those of held-out windows, NaN where unknown. None changes no level.
    """

    pits: Tensor | None

    def guaranteed(self, levels: Sequence[float]) -> Tensor:
        """Return the levels `[Q, steps]` of split conformal prediction, rounded away from 0.5."""
        check_levels(levels)
        wanted = torch.tensor(np.array(levels, dtype=np.float64), device="cpu").view(-1, 1)
        if self.pits is None:
            return wanted

        def replacement(pits: Tensor, level: float) -> float:
            if level < 0.5:
                return -conformal_quantile(-pits, round(1 - level, 12))
            return conformal_quantile(pits, level)

        by_step = [
            [replacement(pits, q) for q in wanted[:, 0].tolist()] for pits in self._by_step()
        ]
        return wanted.new_tensor(by_step).T.clamp(_LEAST_TAIL, 1 - _LEAST_TAIL)

    def interpolated(self, levels: Tensor) -> Tensor:
        """Return levels `[Q, steps]` for any `levels` `[Q]`, also beyond the most extreme PIT."""
        if self.pits is None:
            return levels[:, None]
        by_step = [np.quantile([0, *pits.tolist(), 1], levels.numpy()) for pits in self._by_step()]
        return torch.from_numpy(np.stack(by_step, axis=1)).clamp(_LEAST_TAIL, 1 - _LEAST_TAIL)

    def _by_step(self) -> list[Tensor]:
        assert self.pits is not None
        return [pits[~pits.isnan()] for pits in self.pits.T]


def quantiles_by_step(forecast: PredictiveDistribution, levels: Tensor) -> Tensor:
    """Return the quantiles `[windows, horizon, Q]` at `levels` `[Q, horizon]` or `[Q, 1]`."""
    return forecast.icdf(levels[:, None]).movedim(0, -1)
