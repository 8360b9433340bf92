"""Translations of the torch operators that ONNX lacks, or that onnxruntime lacks in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnxscript import ir, opset20

op: Any = opset20  # Its type hints refuse the plain numbers that it accepts.
_MAX_COUNTED_VALUES = 8  # For more values a row, a binary search is faster than counting.


def _searchsorted(ordered: Any, values: Any, *, right: bool = False) -> Any:
    """Return how many of `ordered` `[K]` or `[..., K]` come before each of `values` `[..., Q]`."""
    comes_before = op.LessOrEqual if right else op.Less
    n_ordered, n_values = ordered.shape[-1], values.shape[-1]
    if n_ordered == 0 or (isinstance(n_values, int) and n_values <= _MAX_COUNTED_VALUES):
        pairs = comes_before(op.Unsqueeze(ordered, [-2]), op.Unsqueeze(values, [-1]))
        return op.ReduceSum(op.Cast(pairs, to=ir.DataType.INT64), [-1], keepdims=False)

    # Padded to a power of two with values that come before nothing, no step can leave the range.
    n_steps = n_ordered.bit_length()
    padding = [0, 2**n_steps - n_ordered]
    padded = op.Pad(ordered, padding, _constant(np.nan, ordered), [-1])
    pick = op.Gather if len(ordered.shape) == 1 else op.GatherElements
    count = op.Expand(op.Constant(value_int=0), op.Shape(values))
    for step in (2**power for power in reversed(range(n_steps))):
        passes = comes_before(pick(padded, op.Add(count, step - 1), axis=-1), values)
        count = op.Add(count, op.Mul(op.Cast(passes, to=ir.DataType.INT64), step))
    return count


def _asinh(x: Any) -> Any:
    if x.dtype != ir.DataType.DOUBLE:
        return op.Asinh(x)
    hypotenuse = op.Sqrt(op.Add(op.Mul(x, x), _constant(1, x)))
    return op.Mul(op.Sign(x), op.Log(op.Add(op.Abs(x), hypotenuse)))


def _hypot(a: Any, b: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(a, a), op.Mul(b, b)))


def _erf(x: Any) -> Any:
    return op.CastLike(op.Erf(op.Cast(x, to=ir.DataType.FLOAT)), x)


def _constant(value: float, like: Any) -> Any:
    return op.Constant(value=ir.tensor(np.array(value, dtype=like.dtype.numpy())))


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.searchsorted.Tensor: _searchsorted,
    torch.ops.aten.asinh.default: _asinh,
    torch.ops.aten.hypot.default: _hypot,
    torch.ops.aten.erf.default: _erf,
}
