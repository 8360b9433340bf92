"""Train members side by side on a CPU's threads, each with its own batches and optimiser.

No member waits for another's step, and none shares a random generator. So each comes out the same,
bit for bit, whichever members train beside it and however many threads there are.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from gmbtorch.boosting.descent import Descent
from gmbtorch.boosting.optimiser import default_optimiser
from gmbtorch.data.batches import draw_batches
from gmbtorch.utils.threads import advance_in_threads

_STEPS_PER_TURN = 8


class Training(NamedTuple):
    """A member's descent, with the settings of its steps."""

    descent: Descent
    batch_size: int
    learning_rate: float
    weight_decay: float


def train_in_threads(trainings: Sequence[Training]) -> None:
    """Take all the steps of these members, whose learners must be built in."""
    advance_in_threads([_take_steps(*one) for one in trainings if not one.descent.is_finished])


def _take_steps(descent: Descent, batch_size: int, rate: float, decay: float) -> Iterator[bool]:
    spec, rows, steps = descent.spec, descent.booster.train, descent.max_steps
    optimiser, schedule = default_optimiser(
        spec.member.learner, rate * spec.rate_share, decay, steps
    )
    parameters = list(spec.member.parameters())
    for batch in draw_batches(rows, [spec.training_weights], batch_size, steps, spec.seed):
        for parameter in parameters:  # `zero_grad` takes several times as long.
            parameter.grad = None
        with torch.enable_grad():
            descent.loss(batch).backward()
        optimiser.step()
        schedule.step()
        descent.after_step()
        if descent.is_finished:
            return
        if descent.steps % _STEPS_PER_TURN == 0:
            yield True
