"""JSON for the values that options and models hold, and hashes of them."""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def to_json(value: Any) -> str:
    """Return JSON text. NumPy's numbers become Python's, and arrays and ranges become lists."""
    return json.dumps(value, default=_as_builtin)


def digest(settings: Any, tensors: Iterable[Tensor] = ()) -> str:
    """Return a short hash of JSON values and of tensors on the CPU."""
    hashed = hashlib.sha256(to_json(settings).encode())
    for tensor in tensors:
        hashed.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:16]


def _as_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"cannot save a {type(value).__name__} in a model")
