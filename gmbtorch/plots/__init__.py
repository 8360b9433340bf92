"""Plots, as matplotlib figures. They do not use pyplot, so they open no window."""

from gmbtorch.plots.explanations import partial_dependence, waterfall
from gmbtorch.plots.models import importance, progress
from gmbtorch.plots.series import backtest_calibration, fan_chart
from gmbtorch.plots.tables import calibration, examples

__all__ = [
    "backtest_calibration",
    "calibration",
    "examples",
    "fan_chart",
    "importance",
    "partial_dependence",
    "progress",
    "waterfall",
]
