"""What the plots have in common."""

from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MODEL, TRUTH = "#1f6fb2", "#333333"

styled = rc_context(
    {
        "text.parse_math": False,  # A user's name with dollar signs is text.
        "date.converter": "concise",
        "axes.formatter.limits": (-6, 12),
        "axes.formatter.useoffset": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titlesize": "medium",
        "legend.frameon": False,
    }
)


def panels(rows: int, columns: int, height: float, width: float = 9) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def add_legend(figure: Figure) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=len(labels))


def against_diagonal(
    stated: Any, observed: Any, xlabel: str, ylabel: str, style: str = "o-"
) -> Figure:
    """Plot points that would lie on the diagonal if the model were right."""
    figure, (axes,) = panels(1, 1, height=3.8, width=4.6)
    axes.plot(stated, observed, style, color=MODEL, markersize=4)
    axes.axline((0, 0), slope=1, color="0.6", lw=1, ls="--", zorder=0)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return figure
