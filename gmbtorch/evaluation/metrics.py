"""torchmetrics metrics of probabilistic forecasts.

Metrics of outcomes take `(forecast, y)`: a predictive distribution, and `y` of its batch shape.
`MeanDivergence` and `ExceedanceRate` take `(prediction, truth)`, both `[n, d]`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from gmbtorch.distributions.base import PredictiveDistribution
from gmbtorch.distributions.scores import calibration_gaps, is_inside, pinball_loss
from gmbtorch.maths import divergences

_DIVERGENCES = {
    name: getattr(divergences, name)
    for name in ("hellinger", "tv", "kl", "sqrt_kl", "l2", "l1", "zero_one")
}


class _RowMean(Metric):
    """Averages `per_row` over all the rows, in float64.

    Args:
        settings: The subclass's own arguments, which tell its instances apart.
        shape: The shape of one row's value.
    """

    is_differentiable = False
    higher_is_better: bool | None = False
    full_state_update = False
    total: Tensor
    rows: Tensor

    def __init__(self, settings: Any = None, shape: tuple[int, ...] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("total", torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")
        # MetricCollection permanently merges metrics whose states are equal after one batch.
        identity = f"{type(self).__name__}({settings})".encode()
        self.add_state("identity", torch.tensor(list(identity)), dist_reduce_fx="max")

    @abstractmethod
    def per_row(self, forecast: Any, y: Tensor) -> Tensor: ...

    def update(self, forecast: Any, y: Any) -> None:
        y = self._tensor(y)
        if isinstance(forecast, PredictiveDistribution):
            shape = forecast.batch_shape
        else:
            forecast = self._tensor(forecast)
            shape = forecast.shape
        if y.shape != shape:
            raise ValueError(f"y must match the forecast's {list(shape)}, got {list(y.shape)}")
        if not y.isfinite().all():
            raise ValueError("y must be finite")
        values = self.per_row(forecast, y).reshape(-1, *self.total.shape)
        self.total += values.sum(0).to(self.device)
        self.rows += len(values)

    def compute(self) -> Tensor:
        return self.total / self.rows

    def _tensor(self, value: Any) -> Tensor:
        value = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, float))
        return value.to(self.device, torch.float64)


class CRPS(_RowMean):
    """The continuous ranked probability score, exact from the bins, in the units of `y`."""

    def per_row(self, forecast: PredictiveDistribution, y: Tensor) -> Tensor:
        return forecast.crps(y)


class LogScore(_RowMean):
    """Minus the log density of `y`, or minus its log mass where it is a point mass."""

    def per_row(self, forecast: PredictiveDistribution, y: Tensor) -> Tensor:
        return -forecast.log_prob(y)


class Pinball(_RowMean):
    """The quantile loss, averaged over `levels`."""

    def __init__(self, levels: Sequence[float] = (0.05, 0.5, 0.95), **kwargs: Any) -> None:
        super().__init__(list(levels), **kwargs)
        self.levels = list(levels)

    def per_row(self, forecast: PredictiveDistribution, y: Tensor) -> Tensor:
        return pinball_loss(forecast.quantiles(self.levels).to(y.device), self.levels, y)


class _OfInterval(_RowMean):
    def __init__(self, coverage: float = 0.9, **kwargs: Any) -> None:
        super().__init__(coverage, **kwargs)
        self.coverage = coverage


class IntervalCoverage(_OfInterval):
    """The share of `y` inside the central interval of nominal `coverage`, ends included."""

    higher_is_better = None

    def per_row(self, forecast: PredictiveDistribution, y: Tensor) -> Tensor:
        return is_inside(forecast.interval(self.coverage).to(y.device), y)


class IntervalWidth(_OfInterval):
    """The mean width of the central interval of nominal `coverage`."""

    def per_row(self, forecast: PredictiveDistribution, y: Tensor) -> Tensor:
        return forecast.interval(self.coverage).diff()


class CalibrationError(_RowMean):
    """The mean gap between the CDF of the PIT and the uniform CDF, at `n_levels` even levels.

    An outcome on a point mass has its PIT spread evenly across the jump, so that a calibrated
    discrete forecast scores zero too, without random numbers.
    """

    def __init__(self, n_levels: int = 99, **kwargs: Any) -> None:
        super().__init__(shape=(n_levels,), **kwargs)

    def per_row(self, forecast: PredictiveDistribution, y: Tensor) -> Tensor:
        return calibration_gaps(forecast, y, len(self.total))

    def compute(self) -> Tensor:
        return super().compute().abs().mean()


class MeanDivergence(_RowMean):
    """The mean divergence from the truth, by the name of one in `gmbtorch.divergences`."""

    def __init__(self, divergence: str = "hellinger", **kwargs: Any) -> None:
        super().__init__((divergence, kwargs.pop("settings", None)), **kwargs)
        if divergence not in _DIVERGENCES:
            raise ValueError(f"divergence must be one of {list(_DIVERGENCES)}, got {divergence!r}")
        self.divergence = divergence

    def per_row(self, forecast: Tensor, y: Tensor) -> Tensor:
        return _DIVERGENCES[self.divergence](y, forecast)


class ExceedanceRate(MeanDivergence):
    """The share of rows whose divergence is greater than `radius`."""

    def __init__(self, radius: float, divergence: str = "hellinger", **kwargs: Any) -> None:
        super().__init__(divergence, settings=radius, **kwargs)
        self.radius = radius

    def per_row(self, forecast: Tensor, y: Tensor) -> Tensor:
        return super().per_row(forecast, y) > self.radius
