"""Probabilistic forecasts of time series."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from gmbtorch.boosting.options import Auto
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.splits import origins_of_test_windows
from gmbtorch.distributions.copula import Copula
from gmbtorch.distributions.scaled import SeriesDistribution
from gmbtorch.estimators.backtest import AllWindowsSeenError, Backtest, score_windows
from gmbtorch.estimators.series import SeriesEstimator
from gmbtorch.targets import Steps
from gmbtorch.utils.checks import check_choice, check_integer
from gmbtorch.utils.docstrings import inherit_docs
from gmbtorch.utils.seeds import draw_seed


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

    def predict(
        self, history: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9), future: Any = None
    ) -> pd.DataFrame:
        """Forecast the steps after each series ends: the id, the time, the mean and quantiles.

        Args:
            history: A long frame of the series so far. It may hold series that training lacked.
            quantiles: The levels of the quantiles.
            future: A long frame of the future covariates at the steps to forecast.
        """
        _refuse_frame(quantiles, "quantiles")
        panel, origins = self._prepare(history, future)
        forecasts = self.predictor_.forecasts(self.windowing_.chunks(panel, origins))
        parts = [self.predictor_.target.tabulate(forecast, [], quantiles) for forecast in forecasts]
        index = self._index(panel, self.windowing_.ahead(origins).flatten())
        return pd.concat(parts).set_axis(index).reset_index()

    def predict_dist(self, history: Any, future: Any = None) -> SeriesDistribution:
        """Return a torch distribution `[series, horizon]`, in the order of `predict`."""
        panel, origins = self._prepare(history, future)
        forecast = self.predictor_.forecast(self.windowing_.chunks(panel, origins))
        forecast.copula = self._copula(panel)
        return forecast

    def sample_paths(
        self, history: Any, n_paths: int = 100, future: Any = None, random_state: int | None = None
    ) -> pd.DataFrame:
        """Draw possible futures: a column for each path, indexed by the id and the time."""
        _refuse_frame(n_paths, "n_paths")
        check_integer("n_paths", n_paths, least=1)
        panel, origins = self._prepare(history, future)
        generator = torch.Generator().manual_seed(draw_seed(random_state))
        paths = self._copula(panel).draw([n_paths], generator)
        forecasts = self.predictor_.forecasts(self.windowing_.chunks(panel, origins))
        for levels, forecast in zip(
            paths.split(self.windowing_.chunk_size, 1), forecasts, strict=True
        ):
            levels.copy_(forecast.icdf(levels))
        index = self._index(panel, self.windowing_.ahead(origins).flatten())
        return pd.DataFrame(paths.flatten(1).T.numpy(), index=index)

    def backtest(
        self, df: Any, n_windows: int = 1, refit: bool | Auto = "auto", **fit_options: Any
    ) -> "Backtest[Self]":
        """Forecast the last `n_windows` horizons of the data, each from the rows before it.

        Args:
            df: A long frame of the series, with the windows to score.
            n_windows: How many horizons to score. They lie on the same dates for all the series.
            refit: True fits a copy of the model, once, on the rows before those windows. False
                uses this model, on the windows that it was not trained on. "auto" does so if
                that is all of them, and else refits.
            **fit_options: Arguments for that copy's `fit`.
        """
        check_integer("n_windows", n_windows, least=1)
        check_choice("refit", refit, ["auto", True, False])
        inspect.signature(self.fit).bind(df, **fit_options)  # Refuses an unknown option.
        if refit is False and fit_options:
            raise TypeError(f"refit=False fits nothing, so {list(fit_options)} cannot be used")
        if refit is False or (refit == "auto" and hasattr(self, "ensemble_")):
            panel, windowing = self._panel(df, "df"), self.windowing_
            origins = origins_of_test_windows(panel, windowing, n_windows)
            unseen = ~self._cutoffs.covers(panel, origins)
            if refit is False and not unseen.any():
                raise AllWindowsSeenError(
                    "the model was trained on all these windows: give it later rows"
                )
            if refit is False or unseen.all():
                return self._score(panel, origins[unseen])
        model, df = self._fit_before_windows(df, n_windows, **fit_options)
        return model.backtest(df, n_windows, refit=False)

    def _copula(self, panel: Panel) -> Copula:
        """Return the copula of the panel's forecasts. A new series moves like the average one."""
        none = self.correlation_.new_zeros(len(self._cutoffs.ids), 0)
        loadings = self.predictor_.adjustments.get("series_loadings", none)
        loadings = torch.cat([loadings, loadings.mean(0, keepdim=True)])[self._cutoffs.find(panel)]
        return Copula(self.correlation_, loadings, -panel.ages(panel.stops))

    def _score(self, panel: Panel, origins: Tensor) -> "Backtest[Self]":
        forecasts, terms = score_windows(self.predictor_, panel, self.windowing_, origins)
        slots = self.windowing_.ahead(origins).flatten()
        forecasts[self.encoder_.roles.target] = panel.values[slots].numpy()
        return Backtest(forecasts.set_axis(self._index(panel, slots)).reset_index(), terms, self)


def _refuse_frame(value: Any, argument: str) -> None:
    if hasattr(value, "columns"):
        raise TypeError(
            f"the second argument is {argument}, but got a frame: pass the future covariates by "
            "name, as future=..."
        )
