"""Move small values to a GPU without waiting for the work that is queued on it."""

from typing import Any

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a CPU `tensor` on `device`. One that is there already is returned as it is."""
    return tensor.to(device, non_blocking=tensor.is_cpu)


def constant(values: Any, like: Tensor) -> Tensor:
    """Return numbers as a tensor with the dtype and device of `like`, as `new_tensor` would."""
    return upload(torch.tensor(values, dtype=like.dtype, device="cpu"), like.device)
