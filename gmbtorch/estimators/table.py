"""What the table estimators share: fitting, prediction and guarantees."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gmbtorch.data.table.columns import as_matrix, as_numbers
from gmbtorch.data.table.features import TableEncoder
from gmbtorch.data.table.inputs import (
    Sample,
    are_numbered,
    as_sample,
    as_table,
    match_columns,
    refuse_leak,
)
from gmbtorch.data.table.markers import mask_markers, refuse_marker
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.maths.conformal import conformal_quantile
from gmbtorch.members.spec import State
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.targets import Labels, Target
from gmbtorch.utils.checks import check_number
from gmbtorch.utils.files import PathLike

_CHUNK_ROWS = 8192
_MIN_CONFORMAL_ROWS = 19  # The fewest that can promise 95%.


class GeoMedEstimator(BoostedEstimator):
    """Boosts learners on a table."""

    _conformal_scores: Tensor | None

    @abstractmethod
    def make_target(self, y: pd.DataFrame) -> Target:
        """The target for values like these."""

    @abstractmethod
    def predict(self, X: Any) -> NDArray[Any]: ...

    def checked_target(self, y: pd.DataFrame) -> Target:
        """`make_target`, unless `y` seems to hold a number that marks a missing value."""
        target = self.make_target(y)
        if self.missing_values is None and not isinstance(target, Labels):
            for name, column in y.items():
                refuse_marker(as_numbers(column), str(name))
        return target

    def convert_y(self, y: pd.DataFrame, target: Target) -> Tensor:
        """The values, checked, as the target takes them."""
        values = torch.from_numpy(as_matrix(y))
        target.check(values := values[:, 0] if target.is_one_hot else values)
        return values

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        eval_set: tuple[Any, Any] | None = None,
        callbacks: Sequence[Any] = (),
        logger: Any = None,
        checkpoint_dir: PathLike | None = None,
        more_rounds: int = 0,
    ) -> Self:
        """Train the ensemble.

        Args:
            X: `[n, columns]`, an array or a frame: numbers, text, booleans, dates and gaps.
            y: The targets. A row whose target is missing is left out, with a warning.
            sample_weight: `[n]`. A row of weight 0 has no influence.
            eval_set: `(X, y)` to pick the prefix on, so that every row of `X` is boosted.
            callbacks, logger: Any of Lightning's.
            checkpoint_dir: Keeps the last finished round. A fit with the same data, options and
                `random_state` resumes from it.
            more_rounds: Keep the fitted members, and add so many rounds, on the same data.
        """
        plan = self._plan(callbacks, logger, checkpoint_dir, more_rounds)
        markers = self.missing_markers()
        train = as_sample(as_table(X, "X"), y, sample_weight, markers=markers)
        refuse_leak(train)
        val = None if eval_set is None else _eval_sample(eval_set, train, markers)
        target = self.checked_target(pd.concat([train.y, val.y]) if val else train.y)
        encoder = TableEncoder.fit(mask_markers(train.X, markers))
        encoder.remember_missing(markers)
        if val:
            encoder.check_levels(val.X)

        from gmbtorch.estimators.fitting import Encoded, boost  # Lightning takes seconds to import.

        def encode(rows: Sample) -> Encoded:
            x, weights = torch.from_numpy(encoder(rows.X)), torch.from_numpy(rows.weights)
            return Encoded(x, self.convert_y(rows.y, target), weights)

        self._adopt(boost(self, target, encode(train), val and encode(val), plan))
        self._set_columns(encoder, list(train.y.columns))
        return self

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """`predict` of each of the `stages`."""
        return (stage.predict(X) for stage in self.stages())

    def sample(self, X: Any, y: Any, weights: Any = None) -> Sample:
        """The rows whose `y` is known, as the fitted model reads them."""
        return as_sample(self._table(X), y, weights, self.target_names_, self.missing_markers())

    def observed(self, y: pd.DataFrame) -> Tensor:
        """A sample's `y`, as the fitted target scores it."""
        return self.convert_y(y, self.ensemble_.target)

    def conformalize(self, X: Any, y: Any) -> Self:
        """Earn a guarantee for new rows, from rows like them that `fit` has never seen."""
        points, truth, _ = self._predict_beside(X, y)
        if len(points) < _MIN_CONFORMAL_ROWS:
            raise ValueError(
                f"conformalize needs at least {_MIN_CONFORMAL_ROWS} rows, got {len(points)}"
            )
        ensemble = self.ensemble_
        self._conformal_scores = ensemble.target.nonconformity(points, truth, ensemble.geometry)
        return self

    def predict_points(self, X: Any) -> Tensor:
        """The members' median as a point of the geometry, `[n, d]`."""
        return self._predict(X, lambda x: self.ensemble_(x))

    def predict_members(self, X: Any) -> NDArray[Any]:
        """Each member's output, `[n, T, d]`. `ensemble_.votes` has their weights."""
        return self._predict(X, lambda x: self.ensemble_.member_points(x)).numpy()

    def predict_disagreement(self, X: Any) -> NDArray[np.float64]:
        """`[n]`: the radius around each prediction that holds over `1 - alpha` of the vote."""
        return self._predict(X, lambda x: self.ensemble_.disagreement(x)).numpy()

    def predict_shift(self, X: Any, gamma: float | None = None) -> NDArray[np.float64]:
        """`[n]`: how far each prediction could move if `gamma / 2` of the vote went anywhere."""
        check_number("gamma", gamma := self.gamma if gamma is None else gamma, least=0, below=1)
        return self._predict(X, lambda x: self.ensemble_.shift(x, gamma)).numpy()

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if are_numbered(names := list(self.encoder_.columns)):
            raise AttributeError("the model was fitted on columns without names")
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags

    def _with(self, ensemble: BoostedEnsemble) -> Self:
        model = super()._with(ensemble)
        model._conformal_scores = None
        return model

    def _to_saved(self) -> tuple[State, dict[str, Any]]:
        scores = self._conformal_scores
        tensors = {} if scores is None else {"conformal_scores": scores}
        return tensors, {"columns": self.encoder_.config(), "target_names": self.target_names_}

    def _restore(self, tensors: State, saved: dict[str, Any]) -> None:
        self._set_columns(TableEncoder.from_config(saved["columns"]), saved["target_names"])
        if "conformal_scores" in tensors:
            self._conformal_scores = tensors["conformal_scores"].clone()

    def _set_columns(self, encoder: TableEncoder, target_names: list[str]) -> None:
        self.encoder_, self.target_names_ = encoder, target_names
        self.n_features_in_, self._conformal_scores = len(encoder.columns), None

    def _table(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return match_columns(X, list(self.encoder_.columns), "X", type(self).__name__)

    def _predict(self, X: Any, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function` of the encoded rows, a chunk at a time so that memory stays bounded."""
        table, results = self._table(X), []
        self.encoder_.check_levels(table)
        for start in range(0, max(len(table), 1), _CHUNK_ROWS):
            x = torch.from_numpy(self.encoder_(table.iloc[start : start + _CHUNK_ROWS]))
            with torch.inference_mode():
                results.append(function(x.to(self.ensemble_.votes.device)).cpu())
        return torch.cat(results)

    def _predict_shares(self, X: Any) -> NDArray[np.float64]:
        shares = self.predict_points(X).double().numpy()
        return shares / shares.sum(axis=1, keepdims=True)

    def _predict_beside(
        self, X: Any, y: Any, weights: Any = None
    ) -> tuple[Tensor, Tensor, NDArray[np.float64]]:
        """The predicted points, the truth and the weights of the rows whose `y` is known."""
        rows = self.sample(X, y, weights)
        truth = self.convert_y(rows.y, self.ensemble_.target)
        return self.predict_points(rows.X), truth, rows.weights

    def _conformal_level(self, coverage: float) -> float:
        check_is_fitted(self)
        if self._conformal_scores is None:
            raise ValueError("call conformalize(X, y) first, on rows that fit has never seen")
        return conformal_quantile(self._conformal_scores, coverage)


def _eval_sample(eval_set: Any, train: Sample, markers: list[float]) -> Sample:
    if isinstance(eval_set, list) and len(eval_set) == 1:  # As XGBoost and LightGBM take it.
        eval_set = eval_set[0]
    if not isinstance(eval_set, tuple | list) or len(eval_set) != 2:
        raise ValueError("eval_set must be one pair (X, y)")
    X = match_columns(eval_set[0], list(train.X.columns), "eval_set's X")
    return as_sample(X, eval_set[1], names=list(train.y.columns), markers=markers)
