"""Random seeds for a training run and for each of its rounds."""

from typing import Any

import numpy as np
import torch

from gmbtorch.utils.checks import check_integer


def draw_seed(random_state: Any) -> int:
    """Return an integer seed for `random_state`.

    An integer is returned unchanged. Otherwise the seed is drawn from the given NumPy generator,
    or from torch's global generator if `random_state` is None.
    """
    if random_state is None:
        return int(torch.randint(2**62, (), device="cpu"))
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(7))
    check_integer("random_state", random_state, least=0)
    return int(random_state)


def round_seed(seed: int, round_index: int) -> int:
    """Derive a round's seed from the run's, so that resuming needs no saved generator state."""
    generator = torch.Generator().manual_seed(seed)
    return int(torch.randint(2**62, (round_index + 1,), generator=generator, device="cpu")[-1])


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the global generators of the CPU and `device` only, unlike `torch.manual_seed`.

    `torch.manual_seed` would also reseed every other GPU.
    """
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
