"""Translations of the torch operators that ONNX lacks, or that lose their float64 on the way."""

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
    padded = op.Pad(ordered, padding, _scalar_tensor(np.nan, ordered.dtype), [-1])
    pick = op.Gather if len(ordered.shape) == 1 else op.GatherElements
    count = op.Expand(op.Constant(value_int=0), op.Shape(values))
    for step in (2**power for power in reversed(range(n_steps))):
        passes = comes_before(pick(padded, op.Add(count, step - 1), axis=-1), values)
        count = op.Add(count, op.Mul(op.Cast(passes, to=ir.DataType.INT64), step))
    return count


def _scalar_tensor(value: Any, dtype: int = ir.DataType.FLOAT, **_: Any) -> Any:
    """Keep a Python number exact. The exporter's own way is by float32, where `1 - 1e-9` is 1."""
    if isinstance(value, ir.Value):  # It depends on the batch's size.
        return op.Cast(value, to=dtype)
    return op.Constant(value=ir.tensor(np.array(value, dtype=ir.DataType(dtype).numpy())))


def _asinh(x: Any) -> Any:
    if x.dtype != ir.DataType.DOUBLE:
        return op.Asinh(x)
    hypotenuse = op.Sqrt(op.Add(op.Mul(x, x), _scalar_tensor(1, x.dtype)))
    return op.Mul(op.Sign(x), op.Log(op.Add(op.Abs(x), hypotenuse)))


def _hypot(a: Any, b: Any) -> Any:
    return op.Sqrt(op.Add(op.Mul(a, a), op.Mul(b, b)))


def _erf(x: Any) -> Any:
    return op.CastLike(op.Erf(op.Cast(x, to=ir.DataType.FLOAT)), x)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.searchsorted.Tensor: _searchsorted,
    torch.ops.aten.scalar_tensor.default: _scalar_tensor,
    torch.ops.aten.asinh.default: _asinh,
    torch.ops.aten.hypot.default: _hypot,
    torch.ops.aten.erf.default: _erf,
}
