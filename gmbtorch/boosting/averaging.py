"""A moving average of a learner's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class WeightAverage:
    """Averages the trainable parameters over about the last `span` steps.

    Until the learning rate has fallen, each batch pushes the weights about. A member that stopped
    early would keep its last few batches' errors, such as too high a rate of a rare outcome.
    """

    def __init__(self, learner: nn.Module, span: int) -> None:
        self.parameters = [p for p in learner.parameters() if p.requires_grad]
        self.averages = [parameter.detach().clone() for parameter in self.parameters]
        self.span, self.steps = span, 0

    @torch.no_grad()
    def update(self) -> None:
        """Take in the weights after one more step."""
        self.steps += 1
        torch._foreach_lerp_(self.averages, [*self.parameters], 1 / min(self.steps, self.span))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the learner the averaged weights for a while."""
        with torch.no_grad():
            trained = [parameter.clone() for parameter in self.parameters]
            torch._foreach_copy_([*self.parameters], self.averages)
            try:
                yield
            finally:
                torch._foreach_copy_([*self.parameters], trained)
