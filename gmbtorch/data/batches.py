"""Training batches, in which each row is drawn in proportion to its weight.

A batch's mean loss then estimates the weighted loss. Weighting the rows of a uniform batch would
too, but once boosting has put the weight on a few rows, most uniform batches hold none of them.
"""

from collections.abc import Iterator, Sequence
from itertools import tee
from typing import NamedTuple

import torch
from torch import Tensor

from gmbtorch.data.rows import Rows
from gmbtorch.utils.devices import upload

_MAX_ROWS_PER_INPUT = 12


class Batch(NamedTuple):
    """The data of one training step.

    Attributes:
        x: `[inputs, ...]`.
        y: `[rows, ...]`, for the drawn rows. Each input has equally many, side by side.
        row_numbers: `[rows]`, their numbers among all the training rows.
    """

    x: Tensor
    y: Tensor
    row_numbers: Tensor

    def drawn(self, per_input: int) -> Tensor | None:
        """Return where the rows lie among all `inputs * per_input` of `x`, unless they are all."""
        if per_input == 1:
            return None
        firsts = per_input * torch.arange(len(self.x), device=self.row_numbers.device)
        return (firsts[:, None] + self.row_numbers.view(len(self.x), -1) % per_input).flatten()

    def chunk(self, n_parts: int) -> list["Batch"]:
        """Cut the batch into equal parts, such as one for each member that is being trained."""
        return list(map(Batch, *(tensor.chunk(n_parts) for tensor in self)))


def draw_batches(
    rows: Rows, weights: Sequence[Tensor], size: int, steps: int, seed: int
) -> Iterator[Batch]:
    """Yield `steps` batches. Each has `size` inputs for every `[rows]` tensor in `weights`."""
    generator = torch.Generator().manual_seed(seed)
    streams = [_draw_rows(one.view(len(rows), -1), size, generator) for one in weights]
    at_once = rows.batches_per_read
    counts = [min(at_once, steps - start) for start in range(0, steps, at_once)]
    draws = (torch.cat([next(s) for _ in range(count) for s in streams]) for count in counts)
    to_read, to_yield = tee(draws)
    inputs = (drawn[:, 0] // rows.per_input for drawn in to_read)
    for (x, y), drawn, count in zip(rows.read(inputs, generator), to_yield, counts, strict=True):
        several = Batch(x, y, upload(drawn.flatten(), y.device))
        if (places := several.drawn(rows.per_input)) is not None:
            several = several._replace(y=y[places])
        yield from several.chunk(count)


def _draw_rows(weights: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Yield row numbers `[size, k]` for ever, from `weights` `[inputs, rows of each]`.

    Inputs are drawn first, and then k rows of each. Both draws use systematic resampling, which
    for equal weights is a shuffle.
    """

    def offsets(*shape: int) -> Tensor:
        return 1 - torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")

    totals, size, per_input = weights.sum(1), min(size, len(weights)), weights.shape[1]
    n_draws, k = max(int(totals.count_nonzero()), size), min(per_input, _MAX_ROWS_PER_INPUT)
    cumulative = totals.cumsum(0)
    cumulative = cumulative / cumulative[-1]
    while True:
        levels = (offsets() + torch.randperm(n_draws, generator=generator, device="cpu")) / n_draws
        # Only full batches are used, since a last batch of one row would break BatchNorm.
        levels = levels[: n_draws // size * size].view(-1, size)
        for inputs in torch.searchsorted(cumulative, levels):
            drawn = inputs[:, None] * per_input
            if per_input > 1:
                within = weights[inputs].cumsum(1)
                row_levels = (torch.arange(k, device="cpu") + offsets(size, 1)) / k
                drawn = drawn + torch.searchsorted(within / within[:, -1:], row_levels)
            yield drawn
