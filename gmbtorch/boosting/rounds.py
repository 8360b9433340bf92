"""What goes into a round, and what is kept of it."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from gmbtorch.members.member import Member
from gmbtorch.model.calibration import Sharpness
from gmbtorch.utils.modules import State


class RoundSpec(NamedTuple):
    """One round, as the booster hands it out.

    Attributes:
        member: The member to train, on the device.
        learner: The number of its learner, among those of the fit.
        needs_steps: False if the member is frozen, has fitted itself, or was trained earlier.
        length: It takes this many times the steps of a round.
        rate_share: It trains at this share of the learning rate.
        weights: `[n]`, of all the training rows.
        group: The number of the fold that it never sees, or None if there is no such fold.
        held_out: The numbers of that fold's inputs.
        excluded: The numbers of the rows that it must not train on.
        seed: The seed of its batches.
    """

    member: Member
    learner: int
    needs_steps: bool
    length: int
    rate_share: float
    weights: Tensor
    group: int | None
    held_out: Tensor
    excluded: Tensor
    seed: int

    @property
    def training_weights(self) -> Tensor:
        """`[n]`, the weights to draw training batches by. They are zero on the excluded rows."""
        return self.weights.index_fill(0, self.excluded, 0)


class TrainingRecord(NamedTuple):
    """How a member's gradient descent went. By default there was none.

    Attributes:
        steps: How many steps it took.
        safe_steps: How many of them came before it clearly began to overfit.
        loss: Its mean loss on the last batches.
    """

    steps: int = 0
    safe_steps: int = 0
    loss: float | None = None


class MemberRecord(NamedTuple):
    """An admitted member, in a form that a checkpoint can hold.

    Attributes:
        learner: The number of its learner.
        state: Its weights.
        step: Its vote, before the votes are scaled to sum to 1.
        epsilon: The divergence beyond which it missed a row.
        product_bound: The bound of the ensemble that ends with this member.
        group: The number of the fold that it never saw, if any.
        safe_steps: How many steps it took before it clearly began to overfit.
        validation_points: `[n, d]`, its predictions of the validation rows, if there are any.
    """

    learner: int
    state: State
    step: float
    epsilon: float
    product_bound: float
    group: int | None
    safe_steps: int
    validation_points: Tensor | None


class EarlierRounds(NamedTuple):
    """The rounds of an earlier fit on the same rows, which a new fit goes on from.

    Attributes:
        members: The learner's number and the weights of each member. They are admitted again.
        discarded: How many further rounds that fit ran. New rounds skip their seeds.
        sharpness: The calibration that it found, if that is to be used in place of a new one.
        scores: The out-of-fold score of each learner, for new members that leave out no rows.
    """

    members: Sequence[tuple[int, State]] = ()
    discarded: int = 0
    sharpness: Sharpness | None = None
    scores: Sequence[float | None] = ()
