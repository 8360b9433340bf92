"""Turn one of the library's own functions into a piece of an ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from onnx import GraphProto
from onnx_ir.passes import common as passes
from onnxscript import ir, optimizer
from torch import Tensor, nn
from torch.fx import GraphModule

from gmbtorch.serving.graph import OPSET
from gmbtorch.serving.operators import TRANSLATIONS

_EXAMPLE_ROWS = 3  # Tracing would take a batch of 0 or 1 rows for a fixed size.


class _AsModule(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def trace(function: Callable[..., Any], *examples: Tensor, what: str) -> GraphProto:
    """Return the graph of a `function` of tensors `[rows, ...]`, for any number of rows.

    Args:
        function: It returns a tensor or a tuple of them.
        examples: An input for each of its arguments, of one row or more.
        what: How an error should describe the function.
    """
    picked = torch.arange(_EXAMPLE_ROWS, device="cpu") % len(examples[0])
    inputs, rows = tuple(example[picked] for example in examples), torch.export.Dim("rows")
    module = _AsModule(function).eval()
    with torch.no_grad(), _quiet():
        function(*inputs)  # Fills any cache with real tensors, and not with those of the trace.
        try:
            shapes = (tuple({0: rows} for _ in inputs),)
            program = torch.export.export(module, inputs, dynamic_shapes=shapes, strict=False)
            _even_out_clamps(program.graph_module)
            translated = torch.onnx.export(
                program,
                opset_version=OPSET,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
        except Exception as error:  # A user's module may raise anything.
            raise ValueError(f"cannot export {what}: {_root_cause(error)}") from error
        assert translated is not None
        _simplify(translated.model)
    return translated.model_proto.graph


def _simplify(model: ir.Model) -> None:
    """Take the exact steps of the exporter's optimiser. Its others take `x + 1e-12` for `x`."""
    passes.InlinePass()(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)


def _even_out_clamps(traced: GraphModule) -> None:
    """Write `clamp(0, 0.9)` as `clamp(0.0, 0.9)`, since the exporter fails on the mix."""
    for module in traced.modules():  # The bodies of loops too.
        if not isinstance(module, GraphModule):
            continue
        for node in module.graph.nodes:
            if node.target == torch.ops.aten.clamp.default and float in map(type, node.args):
                node.args = tuple(float(arg) if type(arg) is int else arg for arg in node.args)
        module.recompile()


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's notes on its own workings, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
