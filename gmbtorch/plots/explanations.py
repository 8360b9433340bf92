"""Plots of why a table estimator forecasts what it does."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator
from matplotlib.figure import Figure

from gmbtorch.data.table.inputs import match_columns
from gmbtorch.plots.style import MODEL, TRUTH, add_legend, panels, styled
from gmbtorch.utils.wording import percent, readable

_RISE, _FALL = "#c8553d", MODEL
_MAX_LINES, _MAX_LETTERS = 10, 28


@styled
def waterfall(parts: pd.DataFrame, X: Any = None, row: int = 0, max_bars: int = 12) -> Figure:
    """Plot the steps from the baseline to one row's forecast, with the largest first.

    Args:
        parts: The result of `explain`.
        X: The rows that were explained, to write each cell's value beside its column's name.
        row: The position of the row to draw.
        max_bars: The smallest parts share one bar, so that there are at most this many.
    """
    if "baseline" not in parts.attrs:
        raise ValueError("parts must be a result of explain, whose attrs hold the baseline")
    parts = parts.to_frame().T if isinstance(parts, pd.Series) else parts
    steps = parts.iloc[row].sort_values(key=abs, ascending=False)
    steps.index = pd.Index(_labels(steps.index.tolist(), parts, X, row))
    if len(steps) > max_bars:
        rest = steps.iloc[max_bars - 1 :]
        steps = steps.iloc[: max_bars - 1].copy()
        steps[f"{len(rest)} other columns"] = rest.sum()
    totals = parts.attrs["baseline"] + np.cumsum([0, *steps])

    figure, (axes,) = panels(1, 1, height=1.5 + 0.3 * len(steps), width=7.5)
    places, colours = np.arange(1, len(steps) + 1), np.where(steps > 0, _RISE, _FALL)
    axes.barh(places, steps, left=totals[:-1], height=0.7, color=colours)
    axes.vlines(totals, np.arange(len(totals)), np.arange(len(totals)) + 1, color="0.6", lw=0.8)
    axes.plot(totals[[0, -1]], [0, len(totals)], "o", color=TRUTH)

    # Every number is rounded at the same place, so that the eye can add them up.
    decimals = max(2 - int(np.floor(np.log10(np.ptp(totals) or 1))), 0)
    texts = [f"{step:+z,.{decimals}f}" for step in steps]
    texts = [f"{totals[0]:z,.{decimals}f}", *texts, f"{totals[-1]:z,.{decimals}f}"]
    right_ends = np.maximum([totals[0], *totals], [*totals, totals[-1]])
    for place, (text, end) in enumerate(zip(texts, right_ends, strict=True)):
        axes.annotate(text, (end, place), (6, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(texts)), ["baseline", *steps.index, "forecast"])
    axes.use_sticky_edges = False
    axes.margins(x=0.14)
    axes.invert_yaxis()
    axes.set(xlabel=parts.attrs["name"], title=f"row {parts.index[row]}")
    return figure


@styled
def partial_dependence(*dependences: pd.DataFrame) -> Figure:
    """Plot each result of `inspection.partial_dependence`, with bands between its quantiles."""
    n_columns = min(len(dependences), 3)
    n_rows = -(-len(dependences) // n_columns)
    figure, all_axes = panels(n_rows, n_columns, 0.5 + 3 * n_rows, width=2 + 3.2 * n_columns)
    for axes, curves in zip(all_axes, dependences, strict=False):
        _draw_dependence(axes, curves)
        if axes is not all_axes[0]:
            axes.sharey(all_axes[0])
    for axes in all_axes[len(dependences) :]:
        axes.remove()
    all_axes[0].autoscale(axis="y")
    add_legend(figure)
    return figure


def _draw_dependence(axes: Axes, curves: pd.DataFrame) -> None:
    values = curves.index
    is_curve = values.dtype.kind in "iufM" and len(values) > 2
    places = values if is_curve else np.arange(len(values))
    style = "-" if is_curve else "o"
    if curves.attrs.get("has_quantiles"):
        levels = sorted(float(name[1:]) for name in curves.columns.drop("mean"))
        for shade in range(len(levels) // 2):
            low, high = levels[shade], levels[-1 - shade]
            ends = curves[f"q{low}"], curves[f"q{high}"]
            label = f"{percent(low)} to {percent(high)} quantile"
            band: dict[str, Any] = {"color": MODEL, "alpha": 0.15 + 0.1 * shade, "label": label}
            if is_curve:
                axes.fill_between(places, *ends, lw=0, **band)
            else:
                axes.bar(places, ends[1] - ends[0], 0.5, ends[0], **band)
        axes.plot(places, curves["mean"], style, color=MODEL, label="mean")
    else:
        largest = curves.mean().nlargest(_MAX_LINES).index
        for name in curves.columns.intersection(largest):
            axes.plot(places, curves[name], style, label=_shortened(name))
    if is_curve and values.dtype.kind == "M":
        axes.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=6))
    if not is_curve:
        axes.set_xlim(-0.5, len(values) - 0.5)
        labels = [_cell_text(value) for value in values]
        axes.set_xticks(places, labels, rotation=90 * (len("".join(labels)) > _MAX_LETTERS))
    axes.use_sticky_edges = False
    axes.set(xlabel=values.name, ylabel=curves.attrs.get("name"))


def _labels(names: list[str], parts: pd.DataFrame, X: Any, row: int) -> list[str]:
    if X is None:
        return [_shortened(name) for name in names]
    table = match_columns(X, parts.attrs["columns"], "X")
    if len(table) != len(parts):
        raise ValueError(f"X must be the {len(parts)} rows that were explained, got {len(table)}")
    cells = {name: f" = {_cell_text(table[name].iloc[row])}" for name in parts.attrs["columns"]}
    return [_shortened(name) + cells.get(name, "") for name in names]


def _cell_text(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        return readable(float(value))
    return _shortened(str(value).removesuffix(" 00:00:00"))


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LETTERS else text[: _MAX_LETTERS - 1] + "…"
