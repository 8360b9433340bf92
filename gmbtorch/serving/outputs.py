"""The outputs of an exported model."""

import warnings
from collections.abc import Collection, Sequence
from typing import cast

import numpy as np
from torch import Tensor

from gmbtorch.serving.graph import Graph, Value
from gmbtorch.serving.tracing import trace
from gmbtorch.targets import Outcomes, Target


def summarise(
    target: Target, levels: Sequence[float], points: Tensor, exposure: Tensor | None = None
) -> dict[str, Tensor]:
    """Return the numeric outputs `[n, ...]` for `points` `[n, d]` and any `exposure`, by name."""
    if exposure is None:
        forecast = target.decode(points)
    else:
        forecast = cast(Outcomes, target).distribution(points, exposure)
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
    decoded: Sequence[Value],
    examples: Sequence[Tensor],
    target: Target,
    levels: Sequence[float],
    inputs: Collection[str],
) -> None:
    """Declare the outputs of `summarise`, and then "label" if the target has classes.

    Args:
        graph: The graph to finish.
        decoded: The points that `target` decodes, and then the exposure if it needs one.
        examples: Some rows of each of those.
        target: The model's target.
        levels: Those of the quantiles.
        inputs: The names of the inputs, which no output can have too.
    """
    piece = trace(
        lambda *tensors: tuple(summarise(target, levels, *tensors).values()),
        *examples,
        what=f"the decoding of {target.kind}",
    )
    values, outputs = graph.call(piece, *decoded), summarise(target, levels, *examples)
    for value, (name, tensor) in zip(values, outputs.items(), strict=True):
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
