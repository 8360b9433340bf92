"""One process of a fit: its device, and what it does together with the other processes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gmbtorch.data.rows import Rows
from gmbtorch.utils.threads import has_task_threads, map_in_threads

Value = TypeVar("Value")

_CHUNKS_AT_ONCE = 32


class Worker(NamedTuple):
    """Process number `rank` of `size`. All must make the same calls, in the same order."""

    device: torch.device = torch.device("cpu")
    rank: int = 0
    size: int = 1

    def map(
        self, function: Callable[[Tensor, Tensor], Tensor], rows: Rows, inputs: Tensor | None = None
    ) -> Tensor:
        """Apply `function(x, y)` on the device to all or some `inputs`, and gather it on the CPU.

        Each input is computed by exactly one process, and every process gets the whole result.
        """
        own_inputs = (rows.numbers() if inputs is None else inputs).tensor_split(self.size)
        own: Tensor | ValueError | None
        try:
            own = self._map_alone(function, rows, own_inputs[self.rank])
        except ValueError as error:  # The others would wait for this process in vain.
            own = error
        shares = [share for share in self.gather(own) if share is not None]
        for share in shares:
            if isinstance(share, ValueError):
                raise share
        return torch.cat(shares)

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

    def _map_alone(
        self, function: Callable[[Tensor, Tensor], Tensor], rows: Rows, inputs: Tensor
    ) -> Tensor | None:
        # One tensor takes all the results. Many small ones, left between each chunk's large
        # temporaries, would keep the allocator from reusing that memory.
        results, start = None, 0
        chunks: Sequence[Tensor] = inputs.split(rows.chunk_size) if len(inputs) else []
        for part in self._parts(function, rows, chunks):
            if results is None:
                results = part.new_empty(len(inputs) * len(part) // len(chunks[0]), *part.shape[1:])
            results[start : start + len(part)] = part
            start += len(part)
        return results

    def _parts(
        self, function: Callable[[Tensor, Tensor], Tensor], rows: Rows, chunks: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        def apply(some: Sequence[Tensor]) -> Iterator[Tensor]:
            for x, y in rows.read(some):
                yield function(x.to(self.device), y.to(self.device)).cpu()

        if not (self.device.type == "cpu" and has_task_threads()):
            yield from apply(chunks)
            return
        for start in range(0, len(chunks), _CHUNKS_AT_ONCE):
            some = chunks[start : start + _CHUNKS_AT_ONCE]
            yield from map_in_threads(lambda chunk: next(apply([chunk])), some)
