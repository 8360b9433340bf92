"""What the processes of a distributed run do together. One process alone does it all itself."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor, nn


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


def is_first_process() -> bool:
    """Whether this process prints and writes, by the variables that launchers set."""
    names = "RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"
    return all(os.environ.get(name, "0") == "0" for name in names)
