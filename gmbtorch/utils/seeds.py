"""Where a run's random numbers come from."""

from typing import Any

import numpy as np
import torch

from gmbtorch.utils.checks import check_integer


def draw_seed(random_state: Any) -> int:
    """The seed itself, or one drawn from a NumPy generator, or for None from torch's global one."""
    if random_state is None:
        return int(torch.randint(2**62, (), device="cpu"))
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(7))
    check_integer("random_state", random_state, least=0)
    return int(random_state)


def round_seed(seed: int, round_index: int) -> int:
    """A seed for each round, so that a resumed run needs no generator's state."""
    generator = torch.Generator().manual_seed(seed)
    return int(torch.randint(2**62, (round_index + 1,), generator=generator, device="cpu")[-1])


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the global generators of the CPU and of `device`. `torch.manual_seed` seeds all GPUs."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
