"""Training batches, drawn by the rows' weights."""

from collections.abc import Iterator
from itertools import islice, tee

import torch
from torch import Tensor

from gmbtorch.training.rows import Rows

_MAX_ROWS_PER_DRAW = 16


class RoundBatches:
    """One round's `(x, y, row index)`, with each row drawn in proportion to its weight.

    A batch's mean cost then estimates the weighted cost. Weighting a uniform batch would too, but
    once boosting has put the weight on a few rows, most such batches hold none of them. Where
    rows share an input, inputs are drawn first, and then as many rows from each.

    Attributes:
        weights: `[n]`, which the callback sets for each round.
    """

    def __init__(self, rows: Rows, size: int, steps: int) -> None:
        self.rows, self.size, self.steps, self.weights = rows, size, steps, rows.weights

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        # As a generator, this runs at the first batch: after the callback has begun the round.
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, (), device="cpu")))
        to_fetch, to_yield = tee(islice(self._draw(generator), self.steps))
        for (x, y), index in zip(self.rows.batches(to_fetch, training=True), to_yield, strict=True):
            if self.rows.per_input > 1:
                index = self._draw_within(index, generator)
                y = y[self.positions(index, len(x))]
            yield x, y, index

    def positions(self, index: Tensor, n_inputs: int) -> Tensor:
        """Where the drawn rows `index` lie among all the rows of their batch's inputs."""
        n, inputs = self.rows.per_input, torch.arange(n_inputs, device=index.device)
        return (inputs[:, None] * n + index.view(n_inputs, -1) % n).flatten()

    def _draw_within(self, inputs: Tensor, generator: torch.Generator) -> Tensor:
        n, count = self.rows.per_input, min(self.rows.per_input, _MAX_ROWS_PER_DRAW)
        cumulative = self.weights.view(-1, n)[inputs].cumsum(1)
        offsets = 1 - torch.rand(
            len(inputs), 1, generator=generator, dtype=torch.float64, device="cpu"
        )
        levels = (torch.arange(count, device="cpu") + offsets) / count
        within = torch.searchsorted(cumulative / cumulative[:, -1:], levels)
        return (inputs[:, None] * n + within).flatten()

    def _draw(self, generator: torch.Generator) -> Iterator[Tensor]:
        """Pass after pass of systematic resampling, which for equal weights is a shuffle."""
        weights = self.weights.view(len(self.rows), -1).sum(1)
        n, size = int(weights.count_nonzero()), min(self.size, len(self.rows))
        cumulative = weights.cumsum(0)
        cumulative, n = cumulative / cumulative[-1], max(n, size)
        while True:
            offset = 1 - torch.rand((), generator=generator, dtype=torch.float64, device="cpu")
            slots = torch.randperm(n, generator=generator, device="cpu")
            # Full batches only: a last batch of one row would break BatchNorm.
            slots = slots[: n // size * size].view(-1, size)
            yield from torch.searchsorted(cumulative, (slots + offset) / n)
