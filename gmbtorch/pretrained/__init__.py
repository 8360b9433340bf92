"""Pretrained forecasters, whose quantiles a `GeoMedForecaster` can build on."""

from gmbtorch.pretrained.chronos import Chronos
from gmbtorch.pretrained.forecasters import Pretrained, QuantileForecaster

__all__ = ["Chronos", "Pretrained", "QuantileForecaster"]
