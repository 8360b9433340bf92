"""Export a table's `Predictor` with its encoder: raw columns in, forecasts out.

Each step is traced from the function that the library itself calls. Only the choice of the rows
that take each step is written again here, in ONNX's own branches and loops.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gmbtorch.data.chunks import Lines
from gmbtorch.data.table.domain import as_chunk
from gmbtorch.data.table.features import EncodedTable, TableEncoder
from gmbtorch.model.extrapolation import follow_lines
from gmbtorch.model.predictor import Predictor
from gmbtorch.serving.columns import EXPOSURE, read_columns, read_exposure
from gmbtorch.serving.graph import Graph, Value
from gmbtorch.serving.outputs import add_outputs, summarise
from gmbtorch.serving.probes import probe_rows
from gmbtorch.serving.tracing import trace
from gmbtorch.serving.writing import write_checked
from gmbtorch.targets.exposure import OverExposure
from gmbtorch.utils.files import PathLike

# A row may be predicted at each knot of a line, and each of those for each stand-in.
_CHUNK_ROWS, _MIXED_CHUNK_ROWS = 128, 4


@torch.no_grad()
def export_table(
    predictor: Predictor, encoder: TableEncoder, path: PathLike, levels: Sequence[float]
) -> None:
    """Write the ONNX file, with the quantiles at these `levels` if the forecasts have any."""
    predictor = replace(predictor, ensemble=predictor.ensemble.copy_on_cpu())
    rows, inputs = probe_rows(encoder)
    table, domain = encoder.encode(rows), predictor.domain
    examples = [predictor.points([as_chunk(table, encoder, domain)])]
    if needs_exposure := predictor.target.needs_exposure:
        if EXPOSURE in inputs:
            raise ValueError(
                f"cannot export a feature named {EXPOSURE!r}: the exposure has that name"
            )
        inputs[EXPOSURE] = cast(OverExposure, predictor.target).unit * np.geomspace(
            0.2, 5, len(rows)
        )
        examples.append(torch.from_numpy(inputs[EXPOSURE]))
    expected = summarise(predictor.target, levels, *examples)

    def encode(numbers: Tensor, *positions: Tensor) -> tuple[Tensor, ...]:
        numbers = encoder.without_markers(numbers)
        x, owners, is_unknown = encoder.encode_cells(numbers, positions)
        if domain is None:
            return (x,)
        unknown = domain.unknown_features(is_unknown, owners)
        return x, unknown, unknown.any(1), numbers, domain.is_beyond(numbers)

    graph = Graph(reserved=[*inputs, *expected])
    numbers, positions = read_columns(graph, encoder)
    example_numbers, example_positions = encoder.read(rows)
    encoding = trace(encode, example_numbers, *example_positions, what="the encoding")
    cells = graph.call(encoding, numbers, *positions)

    dtype = examples[0].numpy().dtype
    steps = _Steps(graph, predictor, encoder, table, dtype)
    points = graph.in_chunks(_CHUNK_ROWS, dtype, steps.adjusted if domain else steps.plain, *cells)
    decoded = [points, read_exposure(graph)] if needs_exposure else [points]
    add_outputs(graph, decoded, examples, predictor.target, levels, inputs)
    write_checked(graph.to_model(), path, inputs, expected.values())


class _Steps:
    """The steps from encoded rows to points, as `Predictor` takes them. Each adds to `graph`."""

    def __init__(
        self,
        graph: Graph,
        predictor: Predictor,
        encoder: TableEncoder,
        examples: EncodedTable,
        dtype: np.dtype,
    ) -> None:
        self.graph, self.dtype, ensemble = graph, dtype, predictor.ensemble
        x, target = torch.from_numpy(examples.features), ensemble.target
        self.ensemble = trace(ensemble, x, what=ensemble.description)
        if (domain := predictor.domain) is None:
            return
        self.stand_ins, points = graph.constant(domain.stand_ins), ensemble(x)
        self.extend = trace(target.extend, points, what=f"the extension of {target.kind}")
        self.has_range = bool(domain.knots.isfinite().any())  # Categories alone have none.
        if not self.has_range:
            return

        def draw(x: Tensor, numbers: Tensor) -> tuple[Tensor, ...]:
            return tuple(domain.lines(x, numbers, examples.owners, encoder))

        def follow(points: Tensor, *lines: Tensor) -> Tensor:
            return follow_lines(target, points, Lines(*lines))

        numbers = torch.from_numpy(examples.numbers)
        lines = draw(x, numbers)
        self.per_line = lines[0].shape[1]
        along = points[:, None].repeat(1, self.per_line, 1)
        self.draw = trace(draw, x, numbers, what="the lines beyond the training range")
        self.follow = trace(follow, along, *lines, what=f"the extrapolation of {target.kind}")

    def plain(self, x: Value) -> Value:
        """Return the ensemble's points `[n, d]` for the features `[n, features]`."""
        return self.graph.call(self.ensemble, x)[0]

    def adjusted(
        self, x: Value, unknown: Value, has_unknown: Value, numbers: Value, is_beyond: Value
    ) -> Value:
        """Return the extended points `[n, d']`, mixed and extrapolated where a row needs it."""
        (points,) = self.graph.call(self.extend, self._mixed(x, unknown, has_unknown))
        if not self.has_range:
            return points
        inputs = x, unknown, has_unknown, numbers
        return self.graph.replace_rows(points, is_beyond, self._extrapolated, *inputs)

    def _mixed(self, x: Value, unknown: Value, has_unknown: Value) -> Value:
        op = self.graph.op

        def averaged(x: Value, unknown: Value) -> Value:
            unknown, x = op("Unsqueeze", unknown, [1]), op("Unsqueeze", x, [1])
            by_stand_in = self._for_each(self.plain, op("Where", unknown, self.stand_ins, x))
            return op("ReduceMean", by_stand_in, [1], keepdims=0)

        def in_chunks(x: Value, unknown: Value) -> Value:
            return self.graph.in_chunks(_MIXED_CHUNK_ROWS, self.dtype, averaged, x, unknown)

        return self.graph.replace_rows(self.plain(x), has_unknown, in_chunks, x, unknown)

    def _extrapolated(self, x: Value, unknown: Value, has_unknown: Value, numbers: Value) -> Value:
        op, lines = self.graph.op, self.graph.call(self.draw, x, numbers)
        row_numbers = op("Range", 0, op("Gather", op("Shape", x), 0), 1)
        by_knot = op("Tile", op("Unsqueeze", row_numbers, [1]), [1, self.per_line])
        own_row = op("Reshape", by_knot, [-1])
        masks = op("Gather", unknown, own_row), op("Gather", has_unknown, own_row)
        points = self._for_each(lambda knots: self._mixed(knots, *masks), lines[0])
        return self.graph.call(self.follow, points, *lines)[0]

    def _for_each(self, function: Callable[[Value], Value], x: Value) -> Value:
        """Apply a `function` of rows to `x` `[n, k, features]`, and return `[n, k, d]`."""
        op = self.graph.op
        shape = op("Concat", op("Shape", x, end=2), [-1], axis=0)
        return op("Reshape", function(op("Flatten", x, axis=2)), shape)
