"""Plots, as matplotlib figures."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gmbtorch.estimators.forecaster import GeoMedForecaster

_COVERAGES = 0.95, 0.8, 0.5
_MOST_SERIES = 4
_COLOUR = "#1f6fb2"


# A user's id with dollar signs is text, not mathematics.
@rc_context({"text.parse_math": False, "date.converter": "concise"})
def fan_chart(
    model: GeoMedForecaster,
    history: Any,
    future: Any = None,
    ids: Sequence[Any] | None = None,
    n_past: int | None = None,
) -> Figure:
    """Each series' last values, and its forecast's median and 50%, 80% and 95% intervals.

    Args:
        history, future: As in `predict`.
        ids: The series to draw; by default the first four.
        n_past: How many past rows to draw; by default three horizons.
    """
    layout = model.encoder_.layout
    past = model.tidy(history).frame(layout)
    if layout.id in past.columns:
        ids = past[layout.id].unique()[:_MOST_SERIES].tolist() if ids is None else ids
        if unknown := set(ids) - set(past[layout.id]):
            raise ValueError(f"history has no series {unknown.pop()!r}")
        shown = {str(name): past[past[layout.id] == name] for name in ids}
    else:
        shown = {"": past}

    figure = Figure(figsize=(9, 0.6 + 2.2 * len(shown)), layout="constrained")
    levels = [0.5, *((1 + sign * coverage) / 2 for coverage in _COVERAGES for sign in (-1, 1))]
    for axes, (name, rows) in zip(
        figure.subplots(len(shown), squeeze=False).flat, shown.items(), strict=True
    ):
        recent = rows.tail(n_past or max(3 * model.horizon, 24))
        axes.plot(recent[layout.time], recent[layout.target], color="0.2", lw=1.2, label="history")
        _draw_fan(axes, model.predict(rows, levels, future).set_index(layout.time), levels)
        axes.set_title(name, loc="left")
        axes.set_ylabel(layout.target)
        axes.spines[["top", "right"]].set_visible(False)
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper right", ncols=5, frameon=False)
    return figure


def _draw_fan(axes: Axes, forecast: pd.DataFrame, levels: list[float]) -> None:
    median, *ends = (forecast[f"q{level}"] for level in levels)
    for shade, (coverage, lower, upper) in enumerate(
        zip(_COVERAGES, ends[::2], ends[1::2], strict=True)
    ):
        style: dict[str, Any] = {
            "color": _COLOUR,
            "alpha": 0.12 + 0.1 * shade,
            "label": f"{coverage:.0%}",
        }
        if len(forecast) > 1:
            axes.fill_between(forecast.index, lower, upper, lw=0, **style)
        else:
            axes.vlines(forecast.index, lower, upper, lw=8, **style)
    axes.plot(median, color=_COLOUR, marker="." if len(forecast) == 1 else "", label="median")
