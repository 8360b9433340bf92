"""Probabilistic forecasts of time series."""

import copy
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gmbtorch.data.series.frames import ColumnRoles, SortedFrame, name_series, tidy
from gmbtorch.data.series.panel import Absent, Panel, PanelEncoder
from gmbtorch.data.series.seasons import default_context, default_seasons
from gmbtorch.data.series.windows import Windowing
from gmbtorch.data.table.inputs import as_table, with_names_matched
from gmbtorch.data.table.markers import refuse_marker
from gmbtorch.distributions.binning import Bounds
from gmbtorch.distributions.scaled import SeriesDistribution
from gmbtorch.estimators.backtest import (
    LEVELS,
    Backtest,
    TrainingCutoffs,
    last_origins,
    score_windows,
)
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.estimators.options import Auto
from gmbtorch.learners import DEFAULT_SERIES_LEARNER, LearnerFactory
from gmbtorch.members.spec import State
from gmbtorch.targets import Steps
from gmbtorch.utils.checks import check_choice, check_integer
from gmbtorch.utils.files import PathLike
from gmbtorch.utils.limits import MAX_HORIZON, check_limit
from gmbtorch.utils.seeds import draw_seed

_CHUNK_ROWS = 16_384


@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedForecaster(BoostedEstimator):
    """One model for all the series of a long frame, with a density for each step ahead.

    See `BoostedEstimator` for more options.

    Args:
        horizon: How many steps to forecast.
        context: How many past steps a forecast reads. "auto" follows from the horizon and seasons.
        freq: A pandas frequency such as "h" or "MS", or the step of integer times. None infers it.
        seasons: Their lengths in steps. "auto" follows from the frequency, or for integer times
            from the values.
        id_column, time_column, target_column: Their names. One series needs no id. The time may
            be in several columns, such as ["date", "hour"].
        absent: What a step without a row is: "zero", or "missing" for unknown. By default it is
            unknown, but counts or amounts with many gaps and no zero are refused.
        static_covariates: Columns that are constant within a series.
        past_covariates: Columns that are known up to the forecast's origin.
        future_covariates: Columns that are known for the horizon too.
        timezone: The zone to read times in, if they do not carry it.
        n_bins: About how many bins make a density.
        bounds: `(lower, upper)`, which no forecast leaves. None infers them for non-negative
            values and for shares.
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
    timezone: str | None = None
    n_bins: int = 64
    bounds: Bounds = (None, None)
    learner: str | LearnerFactory = DEFAULT_SERIES_LEARNER

    def fit(
        self,
        df: Any,
        *,
        callbacks: Sequence[Any] = (),
        logger: Any = None,
        checkpoint_dir: PathLike | None = None,
        more_rounds: int = 0,
    ) -> Self:
        """Train on a long frame. The other arguments are as for the table estimators."""
        plan = self._plan(callbacks, logger, checkpoint_dir, more_rounds)
        encoder, rows = self._fit_encoder(df)
        panel = encoder(rows, self.horizon)
        known = int((~panel.values.isnan()).sum())
        if not known:
            raise ValueError(f"{self.target_column!r} is missing in every row")
        if missing := len(rows.times) - known:
            warnings.warn(
                f"left out {missing} of {len(rows.times)} rows, where y is missing", stacklevel=2
            )
        del rows  # As large as the frame.
        seasons = default_seasons(panel) if self.seasons == "auto" else sorted(self.seasons)
        context = self.context
        if context == "auto":
            context = default_context(panel, self.horizon, seasons)
        season = seasons[0] if seasons else 1
        windowing = Windowing.fit(panel, context, self.horizon, season, self.bounds)

        from gmbtorch.estimators.series_fitting import boost_series  # Lightning is slow to import.

        run, self.correlation_ = boost_series(self, panel, windowing, self.n_bins, plan)
        self._adopt(run)
        self.tuned_params_ |= {
            "freq": encoder.time_grid.freq,
            "seasons": seasons,
            "context": context,
        }
        self.encoder_, self.windowing_, self._seen = encoder, windowing, TrainingCutoffs.of(panel)
        return self

    def predict(
        self, history: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9), future: Any = None
    ) -> pd.DataFrame:
        """The id, the time, the `mean` and the quantiles, for the steps after each series ends.

        `future` is a long frame of the future covariates at those steps.
        """
        _refuse_frame(quantiles, "quantiles")
        return self._frame(*self._prepare(history, future), quantiles)

    def predict_dist(self, history: Any, future: Any = None) -> SeriesDistribution:
        """The forecasts as a torch distribution `[series, horizon]`, in the order of `predict`."""
        panel, origins = self._prepare(history, future)
        return SeriesDistribution.join([self._law(panel, part) for part in self._chunks(origins)])

    def sample_paths(
        self, history: Any, n_paths: int = 100, future: Any = None, random_state: int | None = None
    ) -> pd.DataFrame:
        """Possible futures: a column for each path, indexed by the id and the time."""
        _refuse_frame(n_paths, "n_paths")
        check_integer("n_paths", n_paths, least=1)
        panel, origins = self._prepare(history, future)
        generator = torch.Generator().manual_seed(draw_seed(random_state))
        paths = self._summarise(
            panel, origins, lambda law: law.sample([n_paths], generator).movedim(0, -1)
        )
        keys = self._keys(panel, origins)
        return pd.DataFrame(paths.numpy(), index=keys.set_index(list(keys.columns)).index)

    def backtest(
        self, df: Any, n_windows: int = 1, refit: bool | Auto = "auto", **fit_options: Any
    ) -> Backtest:
        """Forecast the last `n_windows` horizons of each series, each from the rows before it.

        Args:
            refit: True fits a copy of the model, once, on the rows before those windows. False
                uses this model, on the windows that it was not trained on. "auto" does so if
                that is all of them, and else refits.
            fit_options: For that copy's `fit`.
        """
        check_integer("n_windows", n_windows, least=1)
        check_choice("refit", refit, ["auto", True, False])
        inspect.signature(self.fit).bind(df, **fit_options)  # Refuses an unknown option.
        if refit is False and fit_options:
            raise TypeError(f"refit=False fits nothing, so {list(fit_options)} cannot be used")
        if refit is False or (refit == "auto" and hasattr(self, "ensemble_")):
            panel = self._panel(df, "df")
            origins = last_origins(panel, self.windowing_, n_windows)
            unseen = ~self._seen.covers(panel, origins)
            if refit is False and not unseen.any():
                raise ValueError("the model was trained on all these windows: give it later rows")
            if refit is False or unseen.all():
                origins = origins[unseen]
                forecasts = self._frame(panel, origins, LEVELS)
                return score_windows(self, forecasts, panel, origins)
        model = copy.copy(self).fit(self._before(df, n_windows), **fit_options)
        return model.backtest(df, n_windows, refit=False)

    def tidy(self, frame: Any, what: str = "history") -> SortedFrame:
        """The frame's rows as the fitted model reads them: checked, merged and in order."""
        check_is_fitted(self)
        check_choice("absent", self.absent, [None, "zero", "missing"])
        roles = self.encoder_.roles
        rows = _tidy(frame, roles, roles.values, what, self.encoder_.time_grid.freq)
        return self.encoder_.complete(rows, self.absent)

    def _fit_encoder(self, df: Any) -> tuple[PanelEncoder, SortedFrame]:
        """The encoder for this training frame, and the frame's rows as `tidy` will read them."""
        roles = self._layout()
        rows = _tidy(df, roles, roles.values, "df", self.freq)
        if self.missing_values is None:
            refuse_marker(roles.read_target(rows.table), roles.target)
        encoder = PanelEncoder.fit(rows, roles, self.freq)
        return encoder, encoder.complete(rows, self.absent)

    def _layout(self) -> ColumnRoles:
        """The columns' roles. A ValueError names the first wrong option of a forecaster's own."""
        check_integer("horizon", self.horizon, least=1)
        check_limit("horizon", self.horizon, MAX_HORIZON)
        if self.context != "auto":
            check_integer("context", self.context, least=1)
        if self.seasons != "auto":
            if not isinstance(self.seasons, list | tuple):
                raise ValueError(f"seasons must be a list, such as [24], got {self.seasons!r}")
            for season in self.seasons:
                check_integer("each season", season, least=1)
        check_choice("absent", self.absent, [None, "zero", "missing"])
        times = _column_names(self.time_column)
        return ColumnRoles(
            id=self.id_column,
            time="_".join(times),
            target=self.target_column,
            static=_column_names(self.static_covariates),
            past=_column_names(self.past_covariates),
            future=_column_names(self.future_covariates),
            timezone=self.timezone,
            missing_markers=self.missing_markers(),
            time_parts=times if len(times) > 1 else [],
        )

    def _before(self, df: Any, n_windows: int) -> pd.DataFrame:
        """The rows before each series' last windows."""
        encoder, rows = self._fit_encoder(df)
        panel = encoder(rows, self.horizon)
        cuts = (panel.known_stops() - n_windows * self.horizon).maximum(panel.starts)
        earlier = rows.times < panel.times(cuts)[rows.series]
        if not earlier.any():
            raise ValueError(
                f"no series has rows before {n_windows} windows of {self.horizon} steps: "
                "lower n_windows"
            )
        return rows.take(earlier).frame(encoder.roles)

    def _panel(self, frame: Any, what: str) -> Panel:
        rows = self.tidy(frame, what)
        return self.encoder_(rows, self.windowing_.horizon)

    def _prepare(self, history: Any, future: Any) -> tuple[Panel, Tensor]:
        """The panel, and the origins `[S]` at its series' ends."""
        panel = self._panel(history, "history")
        roles, windowing = self.encoder_.roles, self.windowing_
        if (empty := panel.count_known(panel.stops, -windowing.context) == 0).any():
            raise ValueError(
                f"{name_series(panel.ids, int(empty.nonzero()[0]))} has no known "
                f"{roles.target!r} in its last {windowing.context} steps"
            )
        if roles.future:
            if future is not None:
                future = _tidy(future, roles, roles.future, "future", self.encoder_.time_grid.freq)
            self.encoder_.add_future(panel, windowing.ahead(panel.stops).flatten(), future)
        elif future is not None:
            raise ValueError("future is given, but the model has no future_covariates")
        return panel, panel.stops

    def _chunks(self, origins: Tensor) -> Sequence[Tensor]:
        return origins.split(min(1024, max(1, _CHUNK_ROWS // self.windowing_.horizon)))

    def _law(self, panel: Panel, origins: Tensor) -> SeriesDistribution:
        x, scaling = self.windowing_.inputs(panel, origins, self.windowing_.past(panel, origins))
        points = self.ensemble_(x.to(self.ensemble_.votes.device)).cpu()
        body, ends = cast(Steps, self.ensemble_.target).split(points)
        return SeriesDistribution(body, ends, scaling, self.correlation_)

    def _summarise(
        self, panel: Panel, origins: Tensor, summary: Callable[[SeriesDistribution], Tensor]
    ) -> Tensor:
        """`summary` `[windows, horizon, n]` of the forecasts, as `[windows * horizon, n]`."""
        parts = [summary(self._law(panel, part)) for part in self._chunks(origins)]
        return torch.cat(parts).flatten(0, 1)

    def _frame(self, panel: Panel, origins: Tensor, levels: Sequence[float]) -> pd.DataFrame:
        values = self._summarise(
            panel, origins, lambda law: torch.cat([law.mean[..., None], law.quantiles(levels)], -1)
        )
        names = ["mean", *(f"q{level}" for level in levels)]
        return pd.concat(
            [self._keys(panel, origins), pd.DataFrame(values.numpy(), columns=names)], axis=1
        )

    def _keys(self, panel: Panel, origins: Tensor) -> pd.DataFrame:
        roles, slots = self.encoder_.roles, self.windowing_.ahead(origins).flatten()
        ids = {} if panel.ids is None else {roles.id: panel.ids[panel.series_at(slots).numpy()]}
        return pd.DataFrame(ids | {roles.time: panel.times(slots)})

    def _to_saved(self) -> tuple[State, dict[str, Any]]:
        tensors = {"correlation": self.correlation_.contiguous()}
        tensors |= {f"seen.{name}": tensor for name, tensor in self._seen._asdict().items()}
        return tensors, {"series": self.encoder_.config(), "windows": self.windowing_.config()}

    def _restore(self, tensors: State, saved: dict[str, Any]) -> None:
        self.encoder_ = PanelEncoder.from_config(saved["series"])
        self.windowing_ = Windowing.from_config(saved["windows"])
        if "absent" not in saved["params"]:  # Release 0.1 took every absent step as unknown.
            self.absent = "missing"
        self.correlation_ = tensors["correlation"].clone()
        self._seen = TrainingCutoffs(
            *(tensors[f"seen.{name}"].clone() for name in TrainingCutoffs._fields)
        )


def _tidy(
    frame: Any, roles: ColumnRoles, columns: list[str], what: str, freq: str | int | None
) -> SortedFrame:
    table = with_names_matched(as_table(frame, what), roles.names)
    return tidy(table, roles, columns, what, freq)


def _column_names(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [str(name) for name in np.ravel(names)]


def _refuse_frame(value: Any, argument: str) -> None:
    if hasattr(value, "columns"):
        raise TypeError(
            f"the second argument is {argument}, but got a frame: pass the future covariates by "
            "name, as future=..."
        )
