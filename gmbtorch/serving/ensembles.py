"""Export a bare ensemble, whose input is a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gmbtorch.serving.graph import Graph
from gmbtorch.serving.outputs import add_outputs, summarise
from gmbtorch.serving.tracing import trace
from gmbtorch.serving.writing import write_checked
from gmbtorch.targets import Target
from gmbtorch.utils.files import PathLike

_CHUNK_ROWS = 128


@torch.no_grad()
def export_ensemble(
    ensemble: nn.Module,
    target: Target,
    x: Tensor,
    path: PathLike,
    levels: Sequence[float],
    what: str,
) -> None:
    """Write an `ensemble` on the CPU, which maps inputs like `x` to the points of `target`."""
    points = ensemble(x)
    expected = summarise(target, levels, points)
    piece, graph = trace(ensemble, x, what=what), Graph(reserved=["x", *expected])
    inputs = graph.input("x", x.numpy().dtype, x.shape[1:])
    dtype = points.numpy().dtype
    value = graph.in_chunks(_CHUNK_ROWS, dtype, lambda x: graph.call(piece, x)[0], inputs)
    add_outputs(graph, [value], [points], target, levels, ["x"])
    write_checked(graph.to_model(), path, {"x": x.numpy()}, expected.values())
