"""What a fit is told besides its data and its options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.members.spec import State
from gmbtorch.utils.files import PathLike


class Earlier(NamedTuple):
    """A finished fit to go on from.

    Attributes:
        options: Those to go on with.
        fingerprint: The hash of its data.
        discarded_rounds: How many of its rounds left no member in the model.
    """

    options: EstimatorOptions
    members: list[State]
    fingerprint: str | None
    discarded_rounds: int


class Plan(NamedTuple):
    callbacks: Sequence[Any] = ()
    logger: Any = None
    checkpoint_dir: PathLike | None = None
    earlier: Earlier | None = None
