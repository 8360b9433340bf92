"""What all estimators share: the fitted ensemble, its record, and saving."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.plan import Earlier, Plan
from gmbtorch.maths.certificate import Certificate
from gmbtorch.members.spec import State, snapshot
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.storage import write_model
from gmbtorch.utils.checks import check_integer
from gmbtorch.utils.files import PathLike

if TYPE_CHECKING:
    from gmbtorch.estimators.running import Run


class BoostedEstimator(EstimatorOptions, BaseEstimator, ABC):
    """Takes the `BoostingOptions` and the `EstimatorOptions`.

    Attributes:
        ensemble_: The `BoostedEnsemble`.
        checkpoint_: The file that `fit` left in its `checkpoint_dir`, if it had one.
        stop_reason_: Why the rounds ended.
        training_file_: For a model of the train command, its file's `columns` and `read` options.
        tuned_params_: What the preset and the data chose. Set as options, it repeats the fit.
    """

    ensemble_: BoostedEnsemble
    checkpoint_: Path | None
    stop_reason_: str | None
    training_file_: dict[str, Any]
    tuned_params_: dict[str, Any]
    _history: list[dict[str, Any]]
    _fingerprint: str | None
    _rounds_run: int  # By this fit, and by those that it extends.

    @property
    def history_(self) -> pd.DataFrame:
        """A row for each round."""
        return pd.DataFrame(self._history)

    @property
    def certificate_(self) -> Certificate | None:
        """Theorem 12 for the model as saved; None where `alpha` is too small for any theorem."""
        return self.ensemble_.certificate

    def stages(self) -> Iterator[Self]:
        """The model after each of its rounds: one member, two, and so on up to all.

        The shorter ones keep the whole model's calibration, and have no guarantees.
        """
        check_is_fitted(self)
        for n_members in range(1, len(self.ensemble_.votes)):
            yield self._with(self.ensemble_.prefix(n_members))
        yield self

    def _with(self, ensemble: BoostedEnsemble) -> Self:
        model = copy.copy(self)
        model.ensemble_ = ensemble
        return model

    def save(self, path: PathLike) -> None:
        """Write `model.safetensors` into the folder `path`, replacing any that is there."""
        check_is_fitted(self)
        tensors, document = self.ensemble_.to_saved()
        own_tensors, own = self._to_saved()
        document["estimator"] = own | {
            "params": self.plain_options(),
            "tuned_params": self.tuned_params_,
            "history": self._history,
            "stop_reason": self.stop_reason_,
            "fingerprint": self._fingerprint,
            "rounds_run": self._rounds_run,
            "training_file": self.training_file_,
        }
        write_model(path, tensors | own_tensors, document)

    @classmethod
    def from_saved(cls, ensemble: BoostedEnsemble, tensors: State, saved: dict[str, Any]) -> Self:
        """The inverse of `save`."""
        model, blueprint = cls(**saved["params"]), ensemble.blueprint
        if not blueprint.built_in:
            model.learner, sizes = blueprint.factory, ("in_features", "out_features")
            model.learner_args = {k: v for k, v in blueprint.arguments.items() if k not in sizes}
        model.ensemble_, model.stop_reason_ = ensemble, saved["stop_reason"]
        model.tuned_params_, model._history = saved["tuned_params"], saved["history"]
        model.checkpoint_, model._fingerprint = None, saved.get("fingerprint")
        model._rounds_run = saved.get("rounds_run", len(model._history))
        model.training_file_ = saved.get("training_file", {})
        model._restore(tensors, saved)
        return model

    @abstractmethod
    def _to_saved(self) -> tuple[State, dict[str, Any]]:
        """What this kind of estimator adds to the file."""

    @abstractmethod
    def _restore(self, tensors: State, saved: dict[str, Any]) -> None:
        """The inverse of `_to_saved`."""

    def _plan(
        self,
        callbacks: Sequence[Any],
        logger: Any,
        checkpoint_dir: PathLike | None,
        more_rounds: int,
    ) -> Plan:
        check_integer("more_rounds", more_rounds, least=0)
        if not more_rounds:
            return Plan(callbacks, logger, checkpoint_dir)
        check_is_fitted(self)
        shared = {field.name for field in fields(EstimatorOptions)}
        used = self.replace(**{k: v for k, v in self.tuned_params_.items() if k in shared})
        members = [snapshot(member) for member in self.ensemble_.members]
        options = used.replace(
            n_rounds=len(members) + more_rounds,
            validation_fraction=used.validation_share(self.ensemble_.target),
        )
        earlier = Earlier(options, members, self._fingerprint, self._rounds_run - len(members))
        return Plan(callbacks, logger, checkpoint_dir, earlier)

    def _adopt(self, run: "Run") -> None:
        booster, self.checkpoint_, self._fingerprint = run.booster, run.checkpoint, run.fingerprint
        self.ensemble_, self.stop_reason_ = booster.ensemble, booster.stop_reason
        self.tuned_params_, self._history = run.options.changes_from(self), booster.history
        self._rounds_run, self.training_file_ = len(booster.history) + booster.discarded_rounds, {}
