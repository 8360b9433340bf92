"""Probabilistic forecasts of time series."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmbtorch.boosting.options import Auto
from gmbtorch.data.rows import subsample
from gmbtorch.data.series.cutoffs import TrainingCutoffs
from gmbtorch.data.series.frames import name_series
from gmbtorch.data.series.hierarchy import Columns, column_list, number_groups, read_groups
from gmbtorch.data.series.marks import with_marks
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.splits import origins_of_test_windows
from gmbtorch.data.table.inputs import as_table
from gmbtorch.distributions.scaled import SeriesDistribution
from gmbtorch.estimators.backtest import AllWindowsSeenError, Backtest, score_series
from gmbtorch.estimators.backtest_scores import Scorer
from gmbtorch.estimators.pretrained_weight import affordable_windows
from gmbtorch.estimators.series import SeriesEstimator
from gmbtorch.estimators.shared_bias import has_shared_bias
from gmbtorch.estimators.window_forecasts import WindowForecasts, as_frame, read_dependence
from gmbtorch.model.analogues import NewForecasts
from gmbtorch.model.predictor import Predictor
from gmbtorch.targets import Steps
from gmbtorch.utils.checks import check_choice, check_integer
from gmbtorch.utils.docstrings import inherit_docs
from gmbtorch.utils.seeds import draw_seed

_MIN_CONFORMAL_WINDOWS, _MAX_CONFORMAL_WINDOWS = 19, 10_000  # The fewest can just promise 95%.


@inherit_docs
@dataclass(kw_only=True, eq=False, repr=False)
class GeoMedForecaster(SeriesEstimator, kind=Steps.kind):
    """Fits one model to all the series of a long frame, and forecasts a density for each step.

    Examples:
        >>> from gmbtorch.datasets import shops
        >>> sales = shops(n_shops=2, n_days=60)
        >>> names = {"id_column": "shop", "time_column": "day", "target_column": "sales"}
        >>> list(GeoMedForecaster(horizon=7, preset="fast", **names).fit(sales).predict(sales))
        ['shop', 'day', 'mean', 'q0.1', 'q0.5', 'q0.9']
    """

    @property
    def correlation_(self) -> Tensor:
        """`[horizon, horizon]`: the correlation between the steps of a sample path."""
        return self.predictor_.adjustments["step_correlation"]

    @property
    def tracks_bias_(self) -> bool:
        """Whether forecasts are corrected by the latest errors of all the series in the history."""
        return self.track_bias and has_shared_bias(read_dependence(self.predictor_, self._cutoffs))

    @property
    def pretrained_weight_(self) -> float:
        """The pretrained forecaster's share of each quantile, from 0 to 1."""
        return float(self._predictor.adjustments.get("pretrained_weight", 0))

    def predict(
        self, history: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9), future: Any = None
    ) -> pd.DataFrame:
        """Forecast the steps after each series ends: the id, the time, the mean and quantiles.

        Args:
            history: A long frame of the series so far. It may hold series that training lacked.
            quantiles: The levels of the quantiles.
            future: A long frame of the future covariates at the steps to forecast. A series that
                only this frame has is a new item, and is forecast from its covariates.
        """
        _refuse_frame(quantiles, "quantiles")
        windows = self._windows(*self._prepare(history, future))
        index = self._index(windows.panel, windows.slots.flatten())
        return as_frame(windows.table(quantiles), quantiles).set_axis(index).reset_index()

    def predict_totals(
        self,
        history: Any,
        by: Columns = None,
        quantiles: Sequence[float] = (0.1, 0.5, 0.9),
        future: Any = None,
        *,
        over_horizon: bool = False,
        n_paths: int | None = None,
        random_state: int | None = 0,
    ) -> pd.DataFrame:
        """Forecast the totals of groups of series: the group, the time, the mean and quantiles.

        The means are the sums of those of `predict`. The quantiles come from sample paths, whose
        series and steps move together as the model's errors did.

        Args:
            history: A long frame of the series so far.
            by: The columns whose values name a group. They must be constant within each series,
                and need not be covariates. None or `[]` adds up all the series.
            quantiles: The levels of the quantiles.
            future: A long frame of the future covariates at the steps to forecast.
            over_horizon: Add up the steps too, so that each group has one row, without a time.
            n_paths: How many paths to draw. None takes from 1,000 to 20,000, by the task's size.
            random_state: The seed of the paths.
        """
        _refuse_frame(by, "by")
        check_integer("n_paths", n_paths, least=1, also=[None])
        windows = self._windows(*self._prepare(history, future))
        panel, roles, slots = windows.panel, self.encoder_.roles, windows.slots
        frames = {"history": history, "future": future}
        keys = read_groups(frames, roles, panel.ids, column_list(by))
        groups, _ = number_groups(keys)
        _warn_of_uneven_ends(windows, groups)

        keys = keys.iloc[np.arange(len(slots)).repeat(slots.shape[1])]
        if not over_horizon:
            keys = keys.assign(**{roles.time: panel.times(slots.flatten())})
        numbers, keys = number_groups(keys)
        seed = draw_seed(random_state)
        parts = windows.totals(groups, numbers.view_as(slots), quantiles, n_paths, seed)
        table = as_frame(torch.cat([part.table(quantiles) for part in parts]), quantiles)
        return pd.concat([keys, table], axis=1)

    def predict_dist(self, history: Any, future: Any = None) -> SeriesDistribution:
        """Return a torch distribution `[series, horizon]`, in the order of `predict`."""
        return self._windows(*self._prepare(history, future)).distribution()

    def sample_paths(
        self, history: Any, n_paths: int = 100, future: Any = None, random_state: int | None = None
    ) -> pd.DataFrame:
        """Draw possible futures: a column for each path, indexed by the id and the time."""
        _refuse_frame(n_paths, "n_paths")
        check_integer("n_paths", n_paths, least=1)
        windows = self._windows(*self._prepare(history, future))
        paths = windows.paths(n_paths, torch.Generator().manual_seed(draw_seed(random_state)))
        index = self._index(windows.panel, windows.slots.flatten())
        return pd.DataFrame(paths.flatten(1).T.numpy(), index=index)

    def conformalize(self, df: Any) -> Self:
        """Correct the quantiles of each step, so that they would have held on rows after training.

        This changes the quantiles of `predict`, `predict_totals` and `backtest`, and not the mean.
        Series are not exchangeable over time, so it is a promise only while errors keep their law.

        Args:
            df: A long frame that goes on for at least a horizon after the training rows, or that
                holds other series. Only windows that training never saw are used.
        """
        panel, windowing = self._panel(df, "df"), self.windowing_
        slots = torch.arange(len(panel.values), device="cpu")
        origins = slots[slots + windowing.horizon <= panel.stops[panel.series_at(slots)]]
        origins = origins[panel.count_known(origins, -windowing.context) > 0]
        origins = origins[~self._cutoffs.covers(panel, origins)]
        limit = 4 * affordable_windows(panel) if self.pretrained_ else _MAX_CONFORMAL_WINDOWS
        origins = subsample(origins, limit, seed=0)
        n_known = int((~panel.values[windowing.ahead(origins)].isnan()).sum(0).min())
        if n_known < _MIN_CONFORMAL_WINDOWS:
            raise ValueError(
                f"conformalize needs at least {_MIN_CONFORMAL_WINDOWS} windows of {self.horizon} "
                f"steps that training never saw, got {n_known}: give it later rows"
            )
        pits, cutoffs = self._windows(panel, origins).outcomes([]).pit, TrainingCutoffs.of(panel)
        found = {"conformal_scores": pits, "conformal_cutoffs": torch.stack(cutoffs)}
        self.predictor_ = Predictor(self.ensemble_, self.predictor_.adjustments | found)
        return self

    def backtest(
        self,
        df: Any,
        n_windows: int = 1,
        refit: bool | Auto = "auto",
        *,
        quantiles: Sequence[float] | None = None,
        sample_weight: Any = None,
        censored: Any = None,
        **fit_options: Any,
    ) -> "Backtest[Self]":
        """Forecast the last `n_windows` horizons of the data, each from the rows before it.

        Args:
            df: A long frame of the series, with the windows to score.
            n_windows: How many horizons to score. They lie on the same dates for all the series.
            refit: True fits a copy of the model, once, on the rows before those windows. False
                uses this model, on the windows that it was not trained or conformalized on. "auto"
                does so if that is all of them, and else refits.
            quantiles: The levels that the WQL averages over. The scores also get the service level
                that each of them reached. None takes the nine deciles.
            sample_weight: As in `fit`. It weighs the scores, and the rows of any refit.
            censored: As in `fit`, and by default the model's own column. The scores are then of
                the true values, and impute those that are censored.
            **fit_options: Other arguments for that copy's `fit`.
        """
        check_integer("n_windows", n_windows, least=1)
        check_choice("refit", refit, ["auto", True, False])
        scorer = Scorer.at(quantiles)
        inspect.signature(self.fit).bind(df, **fit_options)  # Refuses an unknown option.
        if refit is False and fit_options:
            raise TypeError(f"refit=False fits nothing, so {list(fit_options)} cannot be used")
        marks = {"sample_weight": sample_weight, "censored": censored}
        if refit is False or (refit == "auto" and hasattr(self, "ensemble_")):
            table = with_marks(as_table(df, "df"), **marks)
            panel = self._panel(table, "df")
            origins = origins_of_test_windows(panel, self.windowing_, n_windows)
            unseen = ~self._has_seen(panel, origins)
            if refit is False and not unseen.any():
                raise AllWindowsSeenError(
                    "the model was trained on all these windows: give it later rows"
                )
            if refit is False or unseen.all():
                windows = self._windows(panel, origins[unseen])
                return score_series(self, windows, self.encoder_.roles, table, scorer)
        model = self._fit_before_windows(df, n_windows, **marks, **fit_options)
        return model.backtest(df, n_windows, refit=False, quantiles=quantiles, **marks)

    def _windows(
        self, panel: Panel, origins: Tensor, new: NewForecasts | None = None
    ) -> WindowForecasts:
        model = self.predictor_, self.windowing_, self._cutoffs
        windows = WindowForecasts(*model, panel, origins, new)
        windows = windows.built_on(self.pretrained_) if self.pretrained_ else windows
        return windows.without_shared_bias() if self.tracks_bias_ else windows

    def _has_seen(self, panel: Panel, origins: Tensor) -> Tensor:
        """Return which windows `[n]` start among the rows of `fit`, or of `conformalize`."""
        is_seen = self._cutoffs.covers(panel, origins)
        if (conformal := self.predictor_.adjustments.get("conformal_cutoffs")) is not None:
            is_seen |= TrainingCutoffs(*conformal).covers(panel, origins)
        return is_seen


def _warn_of_uneven_ends(windows: WindowForecasts, groups: Tensor) -> None:
    """Warn if the series of some group `[S]` are not all forecast for the same times."""
    panel = windows.panel
    starts = pd.Series(panel.times(windows.origins))
    latest = starts.groupby(groups.numpy()).transform("max")
    if len(early := np.flatnonzero(starts < latest)):
        warnings.warn(
            f"{len(early)} series end before others in their group, so its totals lack some series "
            f"at some times: {name_series(panel.ids, early[0])} is forecast from "
            f"{starts[early[0]]}, not {latest[early[0]]}. Leave out a series that has ended, and "
            "give one that goes on rows with a missing target",
            stacklevel=3,
        )


def _refuse_frame(value: Any, argument: str) -> None:
    if hasattr(value, "columns"):
        raise TypeError(
            f"the second argument is {argument}, but got a frame: pass the future covariates by "
            "name, as future=..."
        )
