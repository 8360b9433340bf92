"""What all the estimators share: the fit's bookkeeping, the fitted ensemble, and saving."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gmbtorch.estimators.config import FitConfig, as_json_values, one_or_list
from gmbtorch.estimators.hardware import is_distributed, trainer_options
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.task import FitContext, FitRecord, PreviousFit, Task
from gmbtorch.maths.certificate import Certificate
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.predictor import Predictor
from gmbtorch.model.storage import write_model
from gmbtorch.pretrained import Pretrained
from gmbtorch.utils.checks import check_integer, check_number
from gmbtorch.utils.files import PathLike
from gmbtorch.utils.modules import State
from gmbtorch.utils.seeds import draw_seed

# The estimator for each kind of target. A subclass adds itself with the class keyword `kind`.
ESTIMATORS: dict[str, type["BoostedEstimator"]] = {}


class BoostedEstimator(EstimatorOptions, BaseEstimator, ABC):
    """The base of all the estimators. Until `fit`, an estimator holds nothing but its options.

    Attributes:
        config_: Every setting that the fit used, with no "auto" left.
        splits_: For each use ("tuning", "validation", "fold 1" and so on), the index of the rows
            that were set aside for it. It is not saved with the model.
        checkpoint_: The file that `fit` left in its `checkpoint_dir`, if it had one.
        predictor_: The ensemble, with the adjustments that were fitted after the rounds.
        encoder_: Turns the user's columns into the ensemble's inputs.
        training_file_: For a model of the train command, its file's `columns` and `read` options.
    """

    predictor_: Predictor
    config_: FitConfig
    splits_: dict[str, pd.Index]
    checkpoint_: Path | None
    training_file_: dict[str, Any]
    _record: FitRecord

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind:
            ESTIMATORS[kind] = cls

    @property
    def ensemble_(self) -> BoostedEnsemble:
        """The members and their votes, as a torch module."""
        return self.predictor_.ensemble

    @property
    def history_(self) -> pd.DataFrame:
        """A row for each round."""
        return pd.DataFrame(self._record.history)

    @property
    def tuned_params_(self) -> dict[str, Any]:
        """The options that the fit chose. Given to `set_params`, they repeat the fit."""
        return self._record.tuned_params

    @property
    def stop_reason_(self) -> str | None:
        """Why the rounds ended."""
        return self._record.stop_reason

    @property
    def certificate_(self) -> Certificate | None:
        """What is proven about the boosted rows. None if `alpha` is too small for any theorem."""
        return self.ensemble_.certificate

    def stages(self) -> Iterator[Self]:
        """Yield the model with one member, with two, and so on up to all.

        The shorter ones keep the whole model's calibration, and have no guarantees.
        """
        kept = self._predictor.without_conformal()
        for n_members in range(1, len(self.ensemble_.votes)):
            stage = copy.copy(self)
            stage.predictor_ = Predictor(self.ensemble_.prefix(n_members), kept)
            yield stage
        yield self

    def save(self, path: PathLike) -> None:
        """Write `model.safetensors` into the folder `path`, replacing any that is there."""
        tensors, document = self._predictor.to_saved()
        own_tensors, own = self._encoding_to_saved()
        own |= self._record._asdict() | {"training_file": self.training_file_}
        own |= {"params": as_json_values(self), "config": as_json_values(self.config_)}
        write_model(path, tensors | own_tensors, document | {"estimator": own})

    @property
    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return self.predictor_

    @classmethod
    def _from_saved(cls, predictor: Predictor, tensors: State, saved: dict[str, Any]) -> Self:
        model, learners = cls(**saved["params"]), list(predictor.ensemble.learners)
        # The saved options only name a custom learner, and lack any arguments that are not JSON.
        model.learner = one_or_list([s.name if s.built_in else s.factory for s in learners])
        arguments = saved["params"]["learner_args"]
        pairs = zip(learners, arguments if len(learners) > 1 else [arguments], strict=True)
        model.learner_args = one_or_list([a if s.built_in else s.own_arguments for s, a in pairs])
        model._record = FitRecord(*(saved[name] for name in FitRecord._fields))
        model.predictor_, model.config_ = predictor, FitConfig(**saved["config"], learners=learners)
        model.checkpoint_, model.splits_, model.training_file_ = None, {}, saved["training_file"]
        model._restore_encoding(tensors, saved)
        return model

    @abstractmethod
    def _encoding_to_saved(self) -> tuple[State, dict[str, Any]]:
        """Return the tensors and the JSON values that say how the user's data are encoded."""

    @abstractmethod
    def _restore_encoding(self, tensors: State, saved: dict[str, Any]) -> None:
        """Undo `_encoding_to_saved`."""

    def _restore_pretrained(self, saved: dict[str, Any], given: Pretrained | None) -> None:
        """Find the pretrained forecaster that the saved model builds on, if it has one."""
        if given is not None:
            raise ValueError("pretrained is given, but the model was fitted without one")

    def _context(
        self, callbacks: Sequence[Any], logger: Any, checkpoint_dir: PathLike | None, more: int
    ) -> FitContext:
        check_integer("more_rounds", more, least=0)
        hardware, previous = trainer_options(self), None
        if more:
            n_members = len(self._predictor.ensemble.members)
            # A saved config only names a custom surrogate, so the function is the present option.
            config = replace(self.config_, n_rounds=n_members + more, surrogate=self.surrogate)
            previous, seed = PreviousFit(config, self.predictor_, self._record), config.random_state
        elif self.random_state is None and is_distributed(self.devices, self.num_nodes):
            seed = 0  # Processes split the rows before they meet, so they cannot share a draw.
        else:
            seed = draw_seed(self.random_state)
        return FitContext(seed, hardware, callbacks, logger, checkpoint_dir, previous)

    def _fit(self, task: Task, context: FitContext) -> dict[str, Tensor]:
        """Run the pipeline and keep its result. Return the ids of the inputs in each split."""
        from gmbtorch.estimators.pipeline import fit_ensemble  # Lightning takes seconds to import.

        shared = {field.name: getattr(self, field.name) for field in fields(EstimatorOptions)}
        result = fit_ensemble(EstimatorOptions(**shared), task, context)
        self.predictor_, self.config_, self._record, splits, self.checkpoint_ = result
        self.training_file_ = {}
        return splits

    def _missing_markers(self) -> list[float]:
        markers = np.ravel([] if self.missing_values is None else self.missing_values).tolist()
        for marker in markers:
            check_number("each of missing_values", marker)
        return [float(marker) for marker in markers]
