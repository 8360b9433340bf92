"""A moving average of a learner's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class WeightAverage:
    """An exponential moving average of the trainable parameters over about `span` steps.

    While the learning rate is high, the weights fluctuate from batch to batch. Without averaging,
    early stopping would keep the noise of the last few batches, such as too high a probability for
    a rare outcome.
    """

    def __init__(self, learner: nn.Module, span: int) -> None:
        self.parameters = [p for p in learner.parameters() if p.requires_grad]
        self.averages = [parameter.detach().clone() for parameter in self.parameters]
        self.span, self.steps = span, 0

    @torch.no_grad()
    def update(self) -> None:
        """Add the current weights to the average. Call this after each optimiser step."""
        self.steps += 1
        torch._foreach_lerp_(self.averages, [*self.parameters], 1 / min(self.steps, self.span))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the averaged weights into the learner, and restore the trained ones on exit."""
        with torch.no_grad():
            trained = [parameter.clone() for parameter in self.parameters]
            torch._foreach_copy_([*self.parameters], self.averages)
            try:
                yield
            finally:
                torch._foreach_copy_([*self.parameters], trained)
