"""What a fit is told besides its data and its options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.model.blueprint import State
from gmbtorch.model.storage import PathLike


class Earlier(NamedTuple):
    """A finished fit to go on from: the options to do so with, its members, and its data's hash."""

    options: EstimatorOptions
    members: list[State]
    fingerprint: str | None


class Plan(NamedTuple):
    callbacks: Sequence[Any] = ()
    logger: Any = None
    checkpoint_dir: PathLike | None = None
    earlier: Earlier | None = None
