"""What all estimators share: the fitted ensemble, its record, and saving."""

from abc import ABC, abstractmethod
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.maths.certificate import Certificate
from gmbtorch.model.blueprint import State
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.storage import PathLike, write_model


class BoostedEstimator(EstimatorOptions, BaseEstimator, ABC):
    """Takes the `BoostingOptions` and the `EstimatorOptions`.

    Attributes:
        ensemble_: The `BoostedEnsemble`.
        history_: A frame with a row for each round.
        stop_reason_: Why the rounds ended.
        tuned_params_: What the preset and the data chose. Set as options, it repeats the fit.
    """

    @property
    def certificate_(self) -> Certificate | None:
        """Theorem 12 for the model as saved; None where `alpha` is too small for any theorem."""
        return self.ensemble_.certificate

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
        }
        write_model(path, tensors | own_tensors, document)

    @classmethod
    def from_saved(cls, ensemble: BoostedEnsemble, tensors: State, saved: dict[str, Any]) -> Self:
        """The inverse of `save`."""
        model, blueprint = cls(**saved["params"]), ensemble.blueprint
        if not blueprint.built_in:
            model.learner, sizes = blueprint.factory, ("in_features", "out_features")
            model.learner_args = {k: v for k, v in blueprint.arguments.items() if k not in sizes}
        model._set_boosted(ensemble, saved["history"], saved["stop_reason"], saved["tuned_params"])
        model._restore(tensors, saved)
        return model

    @abstractmethod
    def _to_saved(self) -> tuple[State, dict[str, Any]]:
        """What this kind of estimator adds to the file."""

    @abstractmethod
    def _restore(self, tensors: State, saved: dict[str, Any]) -> None:
        """The inverse of `_to_saved`."""

    def _set_boosted(
        self,
        ensemble: BoostedEnsemble,
        history: list[dict[str, Any]],
        stop_reason: str | None,
        tuned_params: dict[str, Any],
    ) -> None:
        self.ensemble_, self.stop_reason_, self.tuned_params_ = ensemble, stop_reason, tuned_params
        self._history, self.history_ = history, pd.DataFrame(history)
