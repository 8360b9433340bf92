"""What an estimator hands to the fit pipeline, and what it gets back."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.rows import Rows
from gmbtorch.estimators.config import FitConfig
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.trials import Pilots
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.predictor import Predictor
from gmbtorch.targets import Target
from gmbtorch.utils.files import PathLike
from gmbtorch.utils.modules import State


class Task(NamedTuple):
    """What to learn, whether from a table or from series.

    Attributes:
        val: The user's own validation rows, if any.
        fingerprint: A hash of the data.
        choose_options: Replaces the options that depend on the data and are "auto".
        fit_adjustments: Returns the predictor's adjustments, once the rounds are done.
        fit_held_out: Returns those that need rows which the members never saw.
    """

    target: Target
    train: Rows
    val: Rows | None
    fingerprint: str
    choose_options: Callable[[EstimatorOptions, Pilots], EstimatorOptions]
    fit_adjustments: Callable[[Booster, BoostedEnsemble], State] = lambda *_: {}
    fit_held_out: Callable[[Booster, BoostedEnsemble], State] = lambda *_: {}


class FitRecord(NamedTuple):
    """What a fit chose and did, in JSON values.

    Attributes:
        tuned_params: The options that it chose.
        fingerprint: The hash of its data.
        rounds_run: The rounds that it ran, and any that earlier fits of the model ran.
    """

    tuned_params: dict[str, Any]
    history: list[dict[str, Any]]
    stop_reason: str | None
    fingerprint: str | None
    rounds_run: int


class PreviousFit(NamedTuple):
    """A finished fit, to which rounds are added. Its `config` has the new number of rounds."""

    config: FitConfig
    predictor: Predictor
    record: FitRecord

    @property
    def ensemble(self) -> BoostedEnsemble:
        return self.predictor.ensemble

    @property
    def discarded_rounds(self) -> int:
        """How many of its rounds left no member in the ensemble."""
        return self.record.rounds_run - len(self.ensemble.members)


class FitContext(NamedTuple):
    """How to run one call of `fit`. `hardware` holds arguments of Lightning's `Trainer`."""

    seed: int
    hardware: dict[str, Any]
    callbacks: Sequence[Any] = ()
    logger: Any = None
    checkpoint_dir: PathLike | None = None
    previous: PreviousFit | None = None

    @property
    def checkpoint_folder(self) -> Path | None:
        """The folder as an absolute path, since Lightning takes one such as http_logs for a URL."""
        if self.checkpoint_dir is None:
            return None
        return Path(self.checkpoint_dir).expanduser().resolve()


class FitResult(NamedTuple):
    """A finished fit. `splits` has the ids of the inputs that were set aside for each use."""

    predictor: Predictor
    config: FitConfig
    record: FitRecord
    splits: dict[str, Tensor]
    checkpoint: Path | None
