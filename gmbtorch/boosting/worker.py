"""One process of a fit: its device, and what it does together with the other processes."""

from collections.abc import Callable
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gmbtorch.data.rows import Rows

Value = TypeVar("Value")


class Worker(NamedTuple):
    """Process number `rank` of `size`. All must make the same calls, in the same order."""

    device: torch.device = torch.device("cpu")
    rank: int = 0
    size: int = 1

    def map(
        self, function: Callable[[Tensor, Tensor], Tensor], rows: Rows, inputs: Tensor | None = None
    ) -> Tensor:
        """Apply `function(x, y)` on the device to all or some `inputs`, and gather it on the CPU.

        Each chunk is computed by exactly one process, and every process gets the whole result.
        """
        chunks = (rows.numbers() if inputs is None else inputs).split(rows.chunk_size)
        try:
            pairs = rows.read(chunks[self.rank :: self.size])
            own: Any = [function(x.to(self.device), y.to(self.device)).cpu() for x, y in pairs]
        except ValueError as error:  # The others would wait for this process in vain.
            own = error
        shares = self.gather(own)
        for share in shares:
            if isinstance(share, ValueError):
                raise share
        return torch.cat(list(chain(*zip_longest(*shares)))[: len(chunks)])

    def gather(self, value: Any) -> list[Any]:
        """Return each process's `value`."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def first(self, value: Value) -> Value:
        """Return the first process's `value`, for a decision that all must share.

        Sums on a GPU differ in their last digits, so processes that decided alone could disagree.
        """
        return self.gather(value)[0]

    def share_buffers(self, module: nn.Module) -> None:
        """Give every process the first one's buffers, such as BatchNorm's statistics."""
        for buffer in module.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)
