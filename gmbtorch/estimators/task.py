"""What an estimator hands to the fit pipeline."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gmbtorch.data.rows import Rows
from gmbtorch.estimators.config import FitConfig
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.tuning import Pilots
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.targets import Target
from gmbtorch.utils.files import PathLike


class Task(NamedTuple):
    """What to learn, whether from a table or from series.

    Attributes:
        val: The user's own validation rows, if any.
        fingerprint: A hash of the data.
        choose_options: Replaces the options that depend on the data and are "auto".
    """

    target: Target
    train: Rows
    val: Rows | None
    fingerprint: str
    choose_options: Callable[[EstimatorOptions, Pilots], EstimatorOptions]


class PreviousFit(NamedTuple):
    """A finished fit, to which more rounds are added.

    Attributes:
        config: Its config, with the new number of rounds.
        fingerprint: The hash of its data.
        discarded_rounds: How many of its rounds left no member in the ensemble.
    """

    config: FitConfig
    ensemble: BoostedEnsemble
    fingerprint: str | None
    discarded_rounds: int


class FitContext(NamedTuple):
    """How to run one call of `fit`. `hardware` holds arguments of Lightning's `Trainer`."""

    seed: int
    hardware: dict[str, Any]
    callbacks: Sequence[Any] = ()
    logger: Any = None
    checkpoint_dir: PathLike | None = None
    previous: PreviousFit | None = None
