"""The outputs of an exported model."""

import warnings
from collections.abc import Collection, Sequence

import numpy as np
from torch import Tensor

from gmbtorch.serving.graph import Graph, Value
from gmbtorch.serving.tracing import trace
from gmbtorch.targets import Target


def summarise(target: Target, points: Tensor, levels: Sequence[float]) -> dict[str, Tensor]:
    """Return the numeric outputs `[n, ...]` for `points` `[n, d]`, by name."""
    forecast = target.decode(points)
    if isinstance(forecast, Tensor):
        return {target.output_name: forecast}
    if not hasattr(forecast, "quantiles"):
        raise ValueError(
            f"cannot export a model of {target.kind}: its forecasts are not tensors, and have no "
            "quantiles. Only models of tables can be exported"
        )
    if np.ndim(levels) != 1 or not len(levels):
        raise ValueError(f"quantiles must be a list of one or more levels, got {levels}")
    return {"mean": forecast.mean, "quantiles": forecast.quantiles(levels)}


def add_outputs(
    graph: Graph,
    points: Value,
    example: Tensor,
    target: Target,
    levels: Sequence[float],
    inputs: Collection[str],
) -> None:
    """Declare the outputs of `summarise`, and then "label" if the target has classes.

    Args:
        graph: The graph to finish.
        points: The points that `target` decodes.
        example: `[n, d]`, some such points.
        target: The model's target.
        levels: Those of the quantiles.
        inputs: The names of the inputs, which no output can have too.
    """
    piece = trace(
        lambda points: tuple(summarise(target, points, levels).values()),
        example,
        what=f"the decoding of {target.kind}",
    )
    values, examples = graph.call(piece, points), summarise(target, example, levels)
    for value, (name, tensor) in zip(values, examples.items(), strict=True):
        graph.output(_unlike(inputs, name), value, tensor.numpy().dtype, tensor.shape[1:])
    if classes := getattr(target, "classes", None):
        labels = np.array(classes, dtype=object if target.is_text else None)
        likeliest = graph.op("ArgMax", values[0], axis=1, keepdims=0)
        label = graph.op("Gather", labels, likeliest)
        graph.output(_unlike(inputs, "label"), label, labels.dtype, [])


def _unlike(inputs: Collection[str], name: str) -> str:
    free = name
    while free in inputs:
        free = f"predicted_{free}"
    if free != name:
        warnings.warn(f"a column is named {name!r}, so that output is {free!r}", stacklevel=2)
    return free
