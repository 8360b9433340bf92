"""What the processes of a distributed run do together. One process alone does it all itself."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TypeVar

import torch.distributed as dist
from torch import Tensor, nn

Value = TypeVar("Value")


class Ranks(NamedTuple):
    """This process is number `rank` of `size`. All must make the same calls, in the same order."""

    rank: int = 0
    size: int = 1

    def gather(self, value: Any) -> list[Any]:
        """Each process's `value`."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def first(self, value: Value) -> Value:
        """The first process's `value`, for decisions that all must share.

        A GPU's sums differ in their last digits, so processes that decided alone could part ways.
        """
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, 0)
        return values[0]

    def share_out(
        self, work: Callable[[Sequence[Tensor]], Iterable[Tensor]], jobs: Sequence[Tensor]
    ) -> list[Tensor]:
        """`work(jobs)`, a result for each, with every job done by exactly one process."""
        if self.size == 1:
            return list(work(jobs))
        try:
            mine: list[Tensor] | ValueError = list(work(jobs[self.rank :: self.size]))
        except ValueError as error:  # The others would wait for this process in vain.
            mine = error
        shares = self.gather(mine)
        for share in shares:
            if isinstance(share, ValueError):
                raise share
        return list(chain(*zip_longest(*shares)))[: len(jobs)]

    def share_buffers(self, module: nn.Module) -> None:
        """Give every process the first one's buffers, such as BatchNorm's statistics."""
        if self.size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, 0)
