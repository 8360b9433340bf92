"""What the estimators for tables share: fitting, prediction and guarantees."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gmbtorch.data.chunks import Chunks
from gmbtorch.data.observations import Observations
from gmbtorch.data.table import grouping, inputs
from gmbtorch.data.table.columns import as_numbers
from gmbtorch.data.table.domain import table_chunks
from gmbtorch.data.table.features import TableEncoder
from gmbtorch.data.table.grouping import Split
from gmbtorch.data.table.inputs import Sample
from gmbtorch.data.table.markers import mask_markers, refuse_marker
from gmbtorch.distributions.scores import outcome_columns
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.estimators.table_task import read_truth, table_task
from gmbtorch.maths.conformal import conformal_quantile
from gmbtorch.model.predictor import Predictor
from gmbtorch.targets import Target
from gmbtorch.targets.outcomes import MISSING_EXPOSURE, UNEXPECTED_EXPOSURE
from gmbtorch.utils.checks import check_choice, check_number
from gmbtorch.utils.files import PathLike
from gmbtorch.utils.modules import State

_MIN_CONFORMAL_ROWS = 19  # The fewest that can promise 95%.


@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedEstimator(BoostedEstimator):
    """The base of the estimators for tables.

    For a new kind of target, subclass it as `class Mine(GeoMedEstimator, kind=MyTarget.kind)`, and
    implement `_make_target`.

    Args:
        split: How rows are held out. "auto" merges the copies of a row, and keeps nearby dates
            together. "random" ignores dates. "rows" also takes every copy for a row of its own.

    Attributes:
        target_names_: The names of the columns of `y`.
        n_features_in_: The number of columns of `X`.
        was_censored_: Whether any training row was censored.
    """

    split: Split = "auto"

    @abstractmethod
    def _make_target(self, y: pd.DataFrame) -> Target:
        """Return the target for training values like `y`."""

    def _target_for(self, rows: Sample) -> Target:
        """Return the target for these training rows. Only the regressor takes more than `y`."""
        _refuse_extras(self, rows)
        return self._make_target(rows.y)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        exposure: Any = None,
        censored: Any = None,
        eval_set: tuple[Any, Any] | None = None,
        eval_exposure: Any = None,
        eval_censored: Any = None,
        callbacks: Sequence[Any] = (),
        logger: Any = None,
        checkpoint_dir: PathLike | None = None,
        more_rounds: int = 0,
    ) -> Self:
        """Train the ensemble.

        Args:
            X: `[n, columns]`, an array or a frame of numbers, text, booleans, dates and gaps.
            y: The targets. A row whose target is missing is left out, with a warning.
            sample_weight: `[n]`. A row of weight 0 has no influence.
            groups: `[n]`, labels such as a patient's id. No split separates the rows of a group, so
                the forecasts are calibrated for new groups.
            exposure: `[n]`, such as the years over which a count or an amount built up. The mean
                is in proportion to it, and every forecast needs one. Only for the regressor.
            censored: `[n]`, true where the outcome is at least `y`, as for a duration that is still
                running or a claim that reached its limit. Only for the regressor.
            eval_set: Validation rows `(X, y)`. With them, every row of `X` is boosted.
            eval_exposure: The `exposure` of the validation rows.
            eval_censored: Which of the validation rows are `censored`.
            callbacks: Lightning callbacks.
            logger: A Lightning logger.
            checkpoint_dir: A folder that keeps the last finished round. A fit with the same data,
                options and `random_state` resumes from it.
            more_rounds: Keep the fitted members, and add this many rounds on the same data.
        """
        context = self._context(callbacks, logger, checkpoint_dir, more_rounds)
        check_choice("split", self.split, get_args(Split))
        markers, table = self._missing_markers(), inputs.as_table(X, "X")
        given = inputs.as_sample(table, y, sample_weight, None, markers, groups, censored, exposure)
        inputs.refuse_leak(given)
        if given.censored is not None and not given.censored.any():
            given = given._replace(censored=None)
        firsts = grouping.first_copies(given, self.split)
        train = grouping.merge_copies(given, firsts)
        train = train._replace(groups=grouping.split_groups(train, self.split))
        val = _eval_sample(eval_set, eval_censored, eval_exposure, train, markers)
        if more_rounds:
            target, encoder = self.ensemble_.target, copy.deepcopy(self.encoder_)
            train = train._replace(X=matched_columns(self, train.X))
            check_exposure(self, exposure)
        else:
            target = checked_target(self, inputs.join_samples(train, val) if val else train)
            encoder = TableEncoder.fit(mask_markers(train.X, markers), with_effects=True)
            encoder.remember_missing(markers)
        if val:
            encoder.check_levels(val.X)

        splits = self._fit(table_task(target, encoder, train, val, context.seed), context)
        self._set_columns(encoder, list(train.y.columns))
        self.was_censored_ = train.censored is not None
        _, merged = np.unique(firsts, return_inverse=True)
        self.splits_ = {use: given.X.index[np.isin(merged, ids)] for use, ids in splits.items()}
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the predictions `[n, d]`, in the order of `target_names_`."""
        return self._predictor.forecast(encoded(self, X)).numpy()

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Yield `predict(X)` for each of the `stages`."""
        return (stage.predict(X) for stage in self.stages())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return minus the mean of the target's default score, so that higher is better."""
        rows, target = read_sample(self, X, y, sample_weight), self.predictor_.target
        scores = target.score(target.scores[0], adjusted_points(self, rows.X), target.read(rows.y))
        return -float(np.average(scores.numpy(), weights=rows.weights))

    def conformalize(self, X: Any, y: Any, *, exposure: Any = None, censored: Any = None) -> Self:
        """Earn a coverage guarantee for new rows, from similar rows that `fit` has never seen.

        `exposure` and `censored` are as in `fit`. Censored rows are filled in by the Kaplan-Meier
        estimate, and the coverage is then only approximate.
        """
        rows = read_sample(self, X, y, censored=censored, exposure=exposure)
        target = self.predictor_.target
        if (n := len(rows.y)) < _MIN_CONFORMAL_ROWS:
            raise ValueError(f"conformalize needs at least {_MIN_CONFORMAL_ROWS} rows, got {n}")
        target.check(truth := read_truth(target, rows))
        scores = target.nonconformity(adjusted_points(self, rows.X), truth, self.ensemble_.geometry)
        adjustments = self.predictor_.adjustments | {"conformal_scores": scores}
        self.predictor_ = Predictor(self.ensemble_, adjustments)
        return self

    def predict_points(self, X: Any) -> Tensor:
        """Return the ensemble's own output `[n, d]`, such as the probability of each bin."""
        return self._predictor.map(self.ensemble_, encoded(self, X))

    def predict_members(self, X: Any) -> NDArray[Any]:
        """Return each member's output `[n, T, d]`. Their weights are `ensemble_.votes`."""
        return self._predictor.map(self.ensemble_.member_points, encoded(self, X)).numpy()

    def predict_disagreement(self, X: Any) -> NDArray[np.float64]:
        """Return the radius `[n]` around each prediction that holds `1 - alpha` of the vote."""
        return self._predictor.map(self.ensemble_.disagreement, encoded(self, X)).numpy()

    def predict_shift(self, X: Any, gamma: float | None = None) -> NDArray[np.float64]:
        """Return how far `[n]` each prediction could move if `gamma / 2` of the vote did."""
        check_number("gamma", gamma := self.gamma if gamma is None else gamma, least=0, below=1)
        return self._predictor.map(
            lambda x: self.ensemble_.shift(x, gamma), encoded(self, X)
        ).numpy()

    def export_onnx(self, path: PathLike, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> None:
        """Write one ONNX file that takes the raw columns, and needs neither torch nor gmbtorch.

        Args:
            path: The file to write. It is checked against the model first.
            quantiles: For outcomes, the levels of the output "quantiles".
        """
        from gmbtorch.model.table_export import export_table  # Needs the onnx extra.

        export_table(self._predictor, self.encoder_, path, quantiles)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns of `X`, if it had names."""
        if inputs.are_numbered(names := list(self.encoder_.columns)):
            raise AttributeError("the model was fitted on columns without names")
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags

    def _encoding_to_saved(self) -> tuple[State, dict[str, Any]]:
        saved = {"columns": self.encoder_.config(), "target_names": self.target_names_}
        return {}, saved | {"was_censored": self.was_censored_}

    def _restore_encoding(self, tensors: State, saved: dict[str, Any]) -> None:
        self._set_columns(TableEncoder.from_config(saved["columns"]), saved["target_names"])
        self.was_censored_ = saved.get("was_censored", False)

    def _set_columns(self, encoder: TableEncoder, target_names: list[str]) -> None:
        self.encoder_, self.target_names_ = encoder, target_names
        self.n_features_in_ = len(encoder.columns)

    def _conformal_level(self, coverage: float) -> float:
        if "conformal_scores" not in self._predictor.adjustments:
            raise ValueError("call conformalize(X, y) first, on rows that fit has never seen")
        return conformal_quantile(self.predictor_.adjustments["conformal_scores"], coverage)


def checked_target(model: GeoMedEstimator, rows: Sample) -> Target:
    """Return the model's target for the rows, unless a `y` seems to mark a missing value."""
    target = model._target_for(rows)
    if model.missing_values is None and target.is_numeric:
        y = rows.y if rows.censored is None else rows.y[~rows.censored]  # A cap looks like one.
        for name, column in y.items():
            refuse_marker(as_numbers(column), str(name))
    return target


def read_sample(
    model: GeoMedEstimator,
    X: Any,
    y: Any,
    weights: Any = None,
    *,
    censored: Any = None,
    exposure: Any = None,
) -> Sample:
    """Return the rows whose `y` is known, with the columns that the fitted model expects.

    A model that was fitted with `censored` or `exposure` needs it here too. `read_truth` turns the
    rows into the `y` that the model's target scores.
    """
    table, markers = matched_columns(model, X), model._missing_markers()
    check_exposure(model, exposure)
    if model.was_censored_ and censored is None:
        raise ValueError(
            "the model was fitted on censored rows, so pass censored= here too: a flag for each "
            "row, or censored=False if every outcome is complete"
        )
    rows = inputs.as_sample(
        table, y, weights, model.target_names_, markers, None, censored, exposure
    )
    if not model.predictor_.target.is_ordered:
        _refuse_extras(model, rows)
    return rows


def encoded(model: GeoMedEstimator, X: Any, exposure: Any = None) -> Chunks:
    """Return the features of `X` as the fitted model's predictor takes them."""
    table, predictor = matched_columns(model, X), model.predictor_
    if exposure is not None:
        check_exposure(model, exposure)
        exposure = inputs.as_exposure(exposure, np.ones(len(table), dtype=bool))
    return table_chunks(table, model.encoder_, predictor.domain, predictor.chunk_rows, exposure)


def adjusted_points(model: GeoMedEstimator, X: Any) -> Tensor:
    """Return the points of the model's forecasts, which `model.predictor_.target` scores."""
    chunks = encoded(model, X)
    return model.predictor_.points(chunks)


def outcome_frame(model: GeoMedEstimator, rows: Sample) -> pd.DataFrame:
    """Return each row's `outcome_columns` and "weight", for a model whose target is a number."""
    y, generator = read_truth(model.predictor_.target, rows), torch.Generator().manual_seed(0)
    parts = []
    for forecast in model.predictor_.forecasts(encoded(model, rows.X, rows.exposure)):
        own, y = y.tensor_split([forecast.batch_shape[0]])
        values, is_censored, _ = Observations.unpack(own)
        parts.append(pd.DataFrame(outcome_columns(forecast, values, generator, is_censored)))
    return pd.concat(parts, ignore_index=True).assign(weight=rows.weights)


def matched_columns(model: GeoMedEstimator, X: Any, what: str = "X") -> pd.DataFrame:
    """Return `X` as a frame that has the fitted model's columns."""
    check_is_fitted(model)
    return inputs.match_columns(X, list(model.encoder_.columns), what, type(model).__name__)


def check_exposure(model: GeoMedEstimator, exposure: Any) -> None:
    """Raise unless an exposure is given just if the model was fitted with one."""
    if model.predictor_.target.needs_exposure == (exposure is None):
        raise ValueError(MISSING_EXPOSURE if exposure is None else UNEXPECTED_EXPOSURE)


def _refuse_extras(model: GeoMedEstimator, rows: Sample) -> None:
    if rows.censored is not None or rows.exposure is not None:
        name = "censored" if rows.exposure is None else "exposure"
        raise ValueError(f"{name} is only for GeoMedRegressor, not for {type(model).__name__}")


def _eval_sample(
    eval_set: Any, censored: Any, exposure: Any, train: Sample, markers: list[float]
) -> Sample | None:
    if eval_set is None:
        if censored is not None or exposure is not None:
            raise ValueError(
                "eval_censored and eval_exposure describe an eval_set, but there is none"
            )
        return None
    if (exposure is None) != (train.exposure is None):
        raise ValueError("with an eval_set, pass both exposure and eval_exposure, or neither")
    if censored is None and train.censored is not None:
        raise ValueError("with censored rows, eval_set needs eval_censored: its flags, or False")
    if isinstance(eval_set, list) and len(eval_set) == 1:  # As XGBoost and LightGBM take it.
        eval_set = eval_set[0]
    if not isinstance(eval_set, tuple | list) or len(eval_set) != 2:
        raise ValueError("eval_set must be one pair (X, y)")
    X = inputs.match_columns(eval_set[0], list(train.X.columns), "eval_set's X")
    return inputs.as_sample(
        X, eval_set[1], None, list(train.y.columns), markers, None, censored, exposure
    )
