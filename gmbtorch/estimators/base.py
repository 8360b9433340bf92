"""What the table estimators share: fitting through the callback, prediction and saving."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.utils.data import TensorDataset

from gmbtorch.estimators.inputs import Sample, as_sample, as_table, has_names
from gmbtorch.model.blueprint import Blueprint, plain_values
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.features import TableEncoder
from gmbtorch.model.learners import DEFAULT_LEARNER, LearnerFactory
from gmbtorch.model.storage import PathLike, to_json
from gmbtorch.model.targets import Target
from gmbtorch.training.checks import check_choice, check_number
from gmbtorch.training.options import BoostingOptions

_LEAST_VALIDATION_ROWS = 5
_MOST_VALIDATION_ROWS = 20_000
_CHUNK_ROWS = 8192


@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedEstimator(BoostingOptions, BaseEstimator, ABC):
    """Boosts learners on a table. It takes the `BoostingOptions`, and these.

    Args:
        learner: A module class that takes `in_features` and `out_features`, or a built-in's name.
        learner_args: Further arguments for the learner.
        learning_rate: AdamW's peak rate.
        weight_decay: AdamW's weight decay.
        batch_size: Rows in a step; by default it follows from the number of rows.
        steps_per_round: The most steps for a member; by default it follows from the rows too.
        validation_fraction: Without an `eval_set`, the share of rows that picks the prefix.
        accelerator: "cpu", "cuda", or "auto" for CUDA where there is one.
        devices: 1, or a list with the number of one GPU.

    Attributes:
        ensemble_: The `BoostedEnsemble`.
        history_: A frame with a row for each round.
        stop_reason_: Why the rounds ended.
    """

    learner: str | LearnerFactory = DEFAULT_LEARNER
    learner_args: dict[str, Any] | None = None
    learning_rate: float = 5e-3
    weight_decay: float = 0.2
    batch_size: int | None = None
    steps_per_round: int | None = None
    validation_fraction: float = 0.1
    accelerator: str = "auto"
    devices: int | list[int] = 1

    @abstractmethod
    def make_target(self, y: NDArray[np.float64]) -> tuple[Target, Tensor]:
        """The target for these values `[n, columns]`, and the checked values as it takes them."""

    @abstractmethod
    def predict(self, X: Any) -> NDArray[np.float64]: ...

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        eval_set: tuple[Any, Any] | None = None,
        callbacks: Sequence[Any] = (),
        checkpoint_dir: PathLike | None = None,
    ) -> Self:
        """Train the ensemble.

        Args:
            X: `[n, columns]`, an array or a frame: numbers, text, booleans, dates and gaps.
            y: The targets. A row whose target is missing is left out, with a warning.
            sample_weight: `[n]`. A row of weight 0 has no influence.
            eval_set: `(X, y)` to pick the prefix on, so that every row of `X` is boosted.
            callbacks: Further Lightning callbacks.
            checkpoint_dir: Keeps the last finished round while the fit runs. After a stop, a
                fit with the same data, options and `random_state` resumes from it.
        """
        sample = as_sample(as_table(X, "X"), y, sample_weight)
        encoder, named = TableEncoder.fit(sample.table), has_names(X)
        samples = [sample]
        if eval_set is not None:
            samples.append(_eval_sample(eval_set, sample, named))
        target, targets = self.make_target(np.concatenate([s.y for s in samples]))
        self.check_options(target)
        inputs = torch.from_numpy(np.concatenate([encoder(s.table) for s in samples]))
        if inputs.shape[1] == 0:
            raise ValueError("X has no usable column: it is all text, and no value repeats")
        weights = np.concatenate([s.weights for s in samples])

        seed = self.random_state
        if seed is None:
            seed = int(torch.randint(2**62, (), device="cpu"))
        rows = torch.arange(len(inputs), device="cpu")
        train, val = rows.tensor_split([len(sample.y)]) if eval_set else self._split(rows, seed)
        checkpoint = None
        if checkpoint_dir is not None:
            # Named after all that decides the result, so that runs can never be mixed.
            digest = hashlib.sha256(to_json([self._plain_params(), seed, len(train)]).encode())
            for array in (inputs.numpy(), targets.numpy(), weights):
                digest.update(np.ascontiguousarray(array).data)
            checkpoint = Path(checkpoint_dir) / f"checkpoint-{digest.hexdigest()[:16]}.ckpt"

        from gmbtorch.training.callback import GeoMedBoost  # Lightning takes seconds to import.
        from gmbtorch.training.data import BoostingData
        from gmbtorch.training.module import BoostingModule
        from gmbtorch.training.quiet import fit_quietly

        blueprint = Blueprint.of(self.learner, **(self.learner_args or {}))
        module = BoostingModule(
            partial(blueprint.factory, **blueprint.arguments),
            target=target,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
        )
        data = BoostingData(
            TensorDataset(inputs[train], targets[train]),
            TensorDataset(inputs[val], targets[val]) if len(val) else None,
            batch_size=self.batch_size,
            steps_per_round=self.steps_per_round,
            sample_weight=weights[train.numpy()],
            val_weight=weights[val.numpy()],
        )
        options = {field.name: getattr(self, field.name) for field in fields(BoostingOptions)}
        booster = GeoMedBoost(**options, checkpoint=checkpoint)
        booster.random_state = seed
        resume_from = checkpoint if checkpoint and checkpoint.exists() else None
        accelerator = resolve_accelerator(self.accelerator)
        device = fit_quietly(
            module, data, [booster, *callbacks], accelerator, self.devices, resume_from
        )
        self._set_fitted(
            booster.ensemble.to(device),
            encoder,
            named,
            sample.target_names,
            booster.history,
            booster.stop_reason,
        )
        if checkpoint is not None:
            checkpoint.unlink()
        return self

    def predict_members(self, X: Any) -> NDArray[np.floating]:
        """Each member's probabilities, `[n, T, d]`. `ensemble_.votes` has their weights."""
        return self._predict(X, lambda inputs: self.ensemble_.member_points(inputs)).numpy()

    def save(self, path: PathLike) -> None:
        """Write `model.safetensors` into the folder `path`, replacing any that is there."""
        check_is_fitted(self)
        estimator = {
            "params": self._plain_params(),
            "columns": self.encoder_.config(),
            "named_columns": hasattr(self, "feature_names_in_"),
            "target_names": self.target_names_,
            "history": self._history,
            "stop_reason": self.stop_reason_,
        }
        self.ensemble_.save(path, estimator=estimator)

    @classmethod
    def from_saved(cls, ensemble: BoostedEnsemble, saved: dict[str, Any]) -> Self:
        """The inverse of `save`."""
        model, blueprint = cls(**saved["params"]), ensemble.blueprint
        if model.learner != blueprint.name or not blueprint.config()["built_in"]:
            model.learner = blueprint.factory
        sizes = ("in_features", "out_features")
        model.learner_args = {k: v for k, v in blueprint.arguments.items() if k not in sizes}
        model._set_fitted(
            ensemble,
            TableEncoder.from_config(saved["columns"]),
            saved["named_columns"],
            saved["target_names"],
            saved["history"],
            saved["stop_reason"],
        )
        return model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags

    def _split(self, rows: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        """Training and validation rows. Too few to tell prefixes apart are better trained on."""
        check_number("validation_fraction", self.validation_fraction, least=0, below=1)
        size = min(int(self.validation_fraction * len(rows)), _MOST_VALIDATION_ROWS)
        if size < _LEAST_VALIDATION_ROWS or self.monitor is None:
            size = 0
        shuffled = rows[np.random.default_rng(seed).permutation(len(rows))]
        return shuffled[size:], shuffled[:size]

    def _plain_params(self) -> dict[str, Any]:
        """The parameters as JSON values, with code named but left out."""
        learner = Blueprint.of(self.learner, **(self.learner_args or {}))
        surrogate = self.surrogate
        if not isinstance(surrogate, str):
            surrogate = f"<{getattr(surrogate, '__name__', 'custom')}>"
        arguments = plain_values(learner.arguments)
        plain = {"learner": learner.name, "learner_args": arguments, "surrogate": surrogate}
        return self.get_params(deep=False) | plain

    def _set_fitted(
        self,
        ensemble: BoostedEnsemble,
        encoder: TableEncoder,
        named_columns: bool,
        target_names: list[str],
        history: list[dict[str, Any]],
        stop_reason: str | None,
    ) -> None:
        self.ensemble_, self.encoder_, self.target_names_ = ensemble, encoder, target_names
        self._history, self.history_, self.stop_reason_ = (
            history,
            pd.DataFrame(history),
            stop_reason,
        )
        self.n_features_in_ = len(encoder.columns)
        self.__dict__.pop("feature_names_in_", None)
        if named_columns:
            self.feature_names_in_ = np.array(list(encoder.columns), dtype=object)

    def _predict(self, X: Any, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function` of the encoded rows, a chunk at a time so that memory stays bounded."""
        check_is_fitted(self)
        table = _match(X, list(self.encoder_.columns), hasattr(self, "feature_names_in_"))
        device = self.ensemble_.votes.device
        results = []
        for start in range(0, max(len(table), 1), _CHUNK_ROWS):
            inputs = torch.from_numpy(self.encoder_(table.iloc[start : start + _CHUNK_ROWS]))
            results.append(function(inputs.to(device)).cpu())
        return torch.cat(results)


def resolve_accelerator(accelerator: str) -> str:
    """CUDA or the CPU. Lightning's own "auto" could pick MPS, which has no float64."""
    check_choice("accelerator", accelerator, ["auto", "cpu", "cuda", "gpu"])
    if accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise ValueError(f"accelerator is {accelerator!r}, but torch finds no CUDA device")
    return "cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu"


def _match(X: Any, names: list[str], named: bool) -> pd.DataFrame:
    """`X` under the training columns' names: by name where both have names, else by position."""
    return as_table(X, "X", None if named and has_names(X) else names)


def _eval_sample(eval_set: Any, training: Sample, named: bool) -> Sample:
    if isinstance(eval_set, list) and len(eval_set) == 1:  # As XGBoost and LightGBM take it.
        eval_set = eval_set[0]
    if not isinstance(eval_set, tuple | list) or len(eval_set) != 2:
        raise ValueError("eval_set must be one pair (X, y)")
    table = _match(eval_set[0], list(training.table.columns), named)
    sample = as_sample(table, eval_set[1], None, training.target_names)
    if (found := sample.y.shape[1]) != (expected := training.y.shape[1]):
        raise ValueError(f"eval_set's y must have {expected} columns, got {found}")
    return sample
