"""Keep the C allocator from returning a step's memory to the system, only to ask for it again."""

import torch

_LARGE_BLOCK = 30 * 2**20  # Bytes. glibc ignores blocks over 32 MiB.


def reuse_freed_memory() -> None:
    """Free one large block. glibc then keeps twice that much, which saves many page faults."""
    torch.empty(_LARGE_BLOCK, dtype=torch.uint8, device="cpu")
