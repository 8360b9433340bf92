"""The half of the forecaster that reads long frames, fits to them, and saves how it read them."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gmbtorch.boosting.options import Auto
from gmbtorch.data.series.cutoffs import CensoredRows, TrainingCutoffs
from gmbtorch.data.series.encoder import Absent, PanelEncoder, read_series
from gmbtorch.data.series.frames import ColumnRoles, SortedFrame, name_series
from gmbtorch.data.series.marks import CENSORED, WEIGHT, column_of, with_marks
from gmbtorch.data.series.new_series import Traits, find_new_series, with_launches
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.seasons import default_context, default_seasons
from gmbtorch.data.series.windows import Windowing
from gmbtorch.data.splits import before_test_windows
from gmbtorch.data.table.inputs import as_table, with_names_matched
from gmbtorch.data.table.markers import refuse_marker
from gmbtorch.distributions.binning import Bounds
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.estimators.series_task import series_task
from gmbtorch.learners import DEFAULT_SERIES_LEARNER
from gmbtorch.members.spec import Learners
from gmbtorch.model.analogues import NewForecasts, forecast_new_series
from gmbtorch.pretrained.forecasters import (
    Pretrained,
    QuantileForecaster,
    describe,
    find_forecaster,
    restore,
)
from gmbtorch.utils.checks import check_integer
from gmbtorch.utils.files import PathLike
from gmbtorch.utils.limits import MAX_HORIZON, check_limit
from gmbtorch.utils.modules import State


@dataclass(kw_only=True, eq=False, repr=False)
class SeriesEstimator(BoostedEstimator):
    """The options for series, and the fit.

    Args:
        horizon: How many steps to forecast.
        context: How many past steps a forecast reads. "auto" is seven horizons or eight short
            seasons, kept between 32 and 512. It is at least two horizons and two long seasons, or
            up to six within 1,024 steps if there are two seasons. It is at most the longest series.
        freq: A pandas frequency such as "h" or "MS", or the step of integer times. None infers it.
        seasons: Their lengths in steps. "auto" is the day and the week, or for steps of a week or
            more the year, if at most 750 steps and two thirds of the longest series. For integer
            times, it finds up to two from the values. They shape the anchor and set the context.
        id_column: The column that names each series. A single series needs none.
        time_column: The column of times, or a list such as `["date", "hour"]`.
        target_column: The column to forecast.
        absent: What a step without a row is: "zero", or "missing" for unknown. By default it is
            unknown, but counts or amounts with many gaps and no zero are refused.
        static_covariates: Columns that are constant within a series.
        past_covariates: Columns that are only known before the forecast starts.
        future_covariates: Columns that are known for the horizon too.
        holidays: A country whose public holidays become future covariates, as an ISO code such as
            "BE", or "US-CA" with a subdivision.
        timezone: The time zone to read times in, such as "Europe/Paris".
        pretrained: A pretrained forecaster to build on: a name on the Hugging Face Hub such as
            "amazon/chronos-2", a folder with such a model, or your own function.
        track_bias: Whether to correct a bias that many series have lately shared, if training shows
            that theirs last. A series' forecast then depends on the others in the history.
        n_bins: About how many bins make a density.
        bounds: `(lower, upper)`, which no forecast leaves. None infers them for non-negative
            values and for shares.

    Attributes:
        windowing_: How windows are cut from the series and scaled.
        pretrained_: The pretrained forecaster, or None. Chronos has its `name` and `revision`.
    """

    horizon: int
    context: int | Auto = "auto"
    freq: str | int | None = None
    seasons: Sequence[int] | Auto = "auto"
    id_column: str = "unique_id"
    time_column: str | Sequence[str] = "ds"
    target_column: str = "y"
    absent: Absent = None
    static_covariates: Sequence[str] = ()
    past_covariates: Sequence[str] = ()
    future_covariates: Sequence[str] = ()
    holidays: str | None = None
    timezone: str | None = None
    pretrained: Pretrained | None = None
    track_bias: bool = True
    n_bins: int = 64
    bounds: Bounds = (None, None)
    learner: Learners = DEFAULT_SERIES_LEARNER

    def fit(
        self,
        df: Any,
        *,
        sample_weight: Any = None,
        censored: Any = None,
        callbacks: Sequence[Any] = (),
        logger: Any = None,
        checkpoint_dir: PathLike | None = None,
        more_rounds: int = 0,
    ) -> Self:
        """Train the ensemble.

        Args:
            df: A long frame, with a row for each series and time.
            sample_weight: How much each row counts: a column's name, or a number for each row. A
                row of weight 0 is treated as if its value were unknown.
            censored: True where the target is only a lower bound, as sales are of demand on a day
                when stock ran out: a column's name, or a flag for each row. Forecasts are then of
                the true value. Name a column if later histories will have new rows, and keep it
                in them.
            callbacks: Lightning callbacks.
            logger: A Lightning logger.
            checkpoint_dir: A folder that keeps the last finished round. A fit with the same data,
                options and `random_state` resumes from it.
            more_rounds: Keep the fitted members, and add this many rounds on the same data.
        """
        fit_context = self._context(callbacks, logger, checkpoint_dir, more_rounds)
        encoder, rows = self._fit_encoder(df, sample_weight, censored)
        panel = encoder(rows, self.horizon)
        missing = int(np.isnan(encoder.roles.read_target(rows.table)).sum())
        if missing == len(rows.times):
            raise ValueError(f"{self.target_column!r} is missing in every row")
        if missing:
            warnings.warn(
                f"left out {missing} of {len(rows.times)} rows, where y is missing", stacklevel=2
            )
        del rows  # As large as the frame.
        if panel.weights is not None:
            panel.values[panel.weights == 0] = torch.nan
        if panel.values.isnan().all():
            raise ValueError("no outcome is known: each row is missing, censored or of weight 0")
        censored_rows = None
        if panel.censored is not None and not encoder.roles.censored:
            censored_rows = CensoredRows.of(panel, panel.censored)
        if panel.censored is not None and not panel.censored.any():
            panel.censored = None
        seasons = default_seasons(panel) if self.seasons == "auto" else sorted(self.seasons)
        context = self.context
        if context == "auto":
            context = default_context(panel, self.horizon, seasons)
        shape = context, self.horizon, seasons
        windowing: Windowing = (
            self.windowing_ if more_rounds else Windowing.fit(panel, *shape, self.bounds)
        )

        pretrained = self._find_pretrained(more_rounds)
        task = series_task(panel, windowing, self.n_bins, fit_context.seed, pretrained)
        splits = self._fit(task, fit_context)
        self.tuned_params_.update(freq=encoder.time_grid.freq, seasons=seasons, context=context)
        self.encoder_, self.splits_ = encoder, {}
        self.windowing_: Windowing = windowing
        self.pretrained_: QuantileForecaster | None = pretrained
        self._cutoffs, self._censored_rows = TrainingCutoffs.of(panel), censored_rows
        for use, origins in splits.items():
            slots = windowing.ahead(origins).unique()
            self.splits_[use] = self._index(panel, slots[~panel.values[slots].isnan()])
        return self

    def _find_pretrained(self, more_rounds: int) -> QuantileForecaster | None:
        if more_rounds:
            return self.pretrained_
        return None if self.pretrained is None else find_forecaster(self.pretrained)

    def _fit_before_windows(
        self,
        df: Any,
        n_windows: int,
        sample_weight: Any = None,
        censored: Any = None,
        **options: Any,
    ) -> Self:
        """Fit a copy on the rows before the last windows."""
        if censored is None and hasattr(self, "encoder_"):
            if self._censored_rows:
                raise ValueError("the model was fitted with censored=, so a refit needs that too")
            censored = self.encoder_.roles.censored
        encoder, rows = self._fit_encoder(df, sample_weight, censored)
        is_earlier = before_test_windows(rows, encoder(rows, self.horizon), n_windows, self.horizon)
        earlier = rows.take(is_earlier).frame(encoder.roles)
        weights = None if sample_weight is None else earlier.pop(WEIGHT)
        flags = None if censored is None else encoder.roles.censored or earlier.pop(CENSORED)
        return copy.copy(self).fit(earlier, sample_weight=weights, censored=flags, **options)

    def _fit_encoder(
        self, df: Any, sample_weight: Any = None, censored: Any = None
    ) -> tuple[PanelEncoder, SortedFrame]:
        """Return the encoder for a training frame, and the frame's rows as it reads them."""
        roles, table = self._roles(), as_table(df, "df")
        roles.censored = column_of(table, censored)
        rows = read_series(with_marks(table, sample_weight, censored), roles, self.freq, "df")
        if self.missing_values is None:
            refuse_marker(roles.read_target(rows.table), roles.target)
        encoder = PanelEncoder.fit(rows, roles, self.freq, self.holidays)
        return encoder, encoder.complete(rows, self.absent)

    def _roles(self) -> ColumnRoles:
        """Check the options that only a forecaster has, and return the roles of the columns."""
        check_integer("horizon", self.horizon, least=1)
        check_limit("horizon", self.horizon, MAX_HORIZON)
        check_integer("context", self.context, least=1, also=["auto"])
        if self.seasons != "auto":
            if not isinstance(self.seasons, list | tuple):
                raise ValueError(f"seasons must be a list, such as [24], got {self.seasons!r}")
            for season in self.seasons:
                check_integer("each season", season, least=1)
        times = _column_names(self.time_column)
        return ColumnRoles(
            id=self.id_column,
            time="_".join(times),
            target=self.target_column,
            static=_column_names(self.static_covariates),
            past=_column_names(self.past_covariates),
            future=_column_names(self.future_covariates),
            timezone=self.timezone,
            missing_markers=self._missing_markers(),
            time_parts=times if len(times) > 1 else [],
        )

    def _panel(self, frame: Any, what: str) -> Panel:
        check_is_fitted(self)
        panel = self.encoder_(self.encoder_.read(frame, self.absent, what), self.windowing_.horizon)
        return self._with_training_censoring(panel, what)

    def _with_training_censoring(self, panel: Panel, what: str) -> Panel:
        """Mark the rows that `fit` was told are censored, if it was not told by a column."""
        if self._censored_rows is None or panel.censored is not None:
            return panel
        panel = panel.with_censoring(self._censored_rows.find(panel))
        lasts = (panel.known_stops() - 1)[panel.known_stops() > panel.starts]
        if len(unmarked := lasts[~self._cutoffs.covers(panel, lasts)]):
            raise ValueError(
                f"{what} has {panel.describe(unmarked[0])}, which training lacked, so it is not "
                "known whether it is censored: fit with censored= as the name of a column"
            )
        return panel

    def _prepare(self, history: Any, future: Any) -> tuple[Panel, Tensor, NewForecasts | None]:
        """Return the panel, its origins `[S]`, and the forecasts of any series without a history.

        The series of `history` come first, and then those that are only in `future`.
        """
        check_is_fitted(self)
        encoder, windowing = self.encoder_, self.windowing_
        rows = encoder.read(history, self.absent)
        plans = None if future is None else encoder.read_future(future)
        n_given = len(rows.firsts)
        if plans is not None and len((new := find_new_series(rows, plans, encoder.roles)).times):
            encoder.time_grid.check_kind(new.times)
            rows = with_launches(rows, new, encoder.roles, windowing.horizon)
        elif plans is not None and not encoder.roles.future:
            _refuse_unread_columns(future, encoder.roles)
        panel = encoder(rows, windowing.horizon)
        panel.stops[n_given:] -= 1  # A new series' only row is the first to forecast.
        panel = self._with_training_censoring(panel, "history")

        is_new = panel.count_known(panel.stops, -windowing.context) == 0
        is_excused = torch.arange(len(is_new), device="cpu") >= n_given
        if panel.censored is not None and not is_new.all():
            is_excused |= panel.censored[panel.stops - 1]  # It has been out of stock all along.
        if (is_empty := is_new & ~is_excused).any():
            raise ValueError(
                f"{name_series(panel.ids, int(is_empty.nonzero()[0]))} has no known "
                f"{encoder.roles.target!r} in its last {windowing.context} steps"
            )
        if encoder.roles.future:
            encoder.add_future(panel, windowing.ahead(panel.stops).flatten(), plans)
        new_forecasts = None
        if is_new.any():
            traits = Traits.of(rows, encoder.static)
            new_forecasts = forecast_new_series(self.predictor_, windowing, panel, traits, is_new)
        return panel, panel.stops, new_forecasts

    def _index(self, panel: Panel, slots: Tensor) -> pd.Index:
        """Return the id, if the series have one, and the time of each slot."""
        roles, times = self.encoder_.roles, panel.times(slots)
        if panel.ids is None:
            return times.rename(roles.time)
        ids = panel.ids[panel.series_at(slots).numpy()]
        return pd.MultiIndex.from_arrays([ids, times], names=[roles.id, roles.time])

    def _encoding_to_saved(self) -> tuple[State, dict[str, Any]]:
        tensors = {f"training_cutoffs.{k}": v for k, v in self._cutoffs._asdict().items()}
        if self._censored_rows:
            tensors["censored_rows"] = self._censored_rows.keys
        saved = {"series": self.encoder_.config(), "windows": self.windowing_.config()}
        return tensors, saved | (
            {"pretrained": describe(self.pretrained_)} if self.pretrained_ else {}
        )

    def _restore_pretrained(self, saved: dict[str, Any], given: Pretrained | None) -> None:
        if "pretrained" not in saved:
            super()._restore_pretrained(saved, given)
            self.pretrained_ = None
        else:
            self.pretrained_ = restore(saved["pretrained"], given)
            self.pretrained = given or self.pretrained

    def _restore_encoding(self, tensors: State, saved: dict[str, Any]) -> None:
        self.encoder_ = PanelEncoder.from_config(saved["series"])
        self.windowing_ = Windowing.from_config(saved["windows"])
        ids, times = (tensors[f"training_cutoffs.{name}"].clone() for name in ("ids", "times"))
        self._cutoffs = TrainingCutoffs(ids, times)
        keys = tensors.get("censored_rows")
        self._censored_rows = None if keys is None else CensoredRows(keys.clone())


def _refuse_unread_columns(future: Any, roles: ColumnRoles) -> None:
    """Raise if a `future` that adds no series seems meant to give covariates."""
    columns = with_names_matched(as_table(future, "future"), roles.names).columns
    if unread := [name for name in columns if name not in {*roles.names, roles.time}]:
        raise ValueError(f"future is given with {unread}, but the model has no future_covariates")


def _column_names(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [str(name) for name in np.ravel(names)]
