"""Score forecasts from rolling origins, beside the seasonal naive forecast."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmbtorch.data.series.frames import ColumnRoles
from gmbtorch.data.series.hierarchy import Columns, column_list, number_groups, read_groups
from gmbtorch.distributions.totals import TotalForecasts
from gmbtorch.estimators.backtest_scores import DECILES, Scorer, scores_by, service_reached
from gmbtorch.estimators.naive import SeasonalNaive, add_up, mase_scales
from gmbtorch.estimators.window_forecasts import Outcomes, WindowForecasts, as_frame

Model = TypeVar("Model")

_CHUNK_WINDOWS = 4096


class AllWindowsSeenError(ValueError):
    """A model was trained on every window that a backtest would score."""


class _Source(NamedTuple):
    """What a backtest of series keeps, to score their totals later.

    Attributes:
        frame: The user's frame, which has the columns to add up by.
        y: `[windows, horizon]`, the true values. They are NaN where they are not scored.
    """

    windows: WindowForecasts
    roles: ColumnRoles
    frame: pd.DataFrame
    y: Tensor


@dataclass(repr=False)
class Backtest(Generic[Model]):
    """The forecasts of a backtest, and their scores.

    Attributes:
        forecasts: A row for each step of each window: the id, the time, the `mean`, the quantiles,
            the `cutoff` that it was forecast from, its steps `ahead` of that, and the truth.
        model: The forecaster that was scored.
    """

    forecasts: pd.DataFrame
    model: Model
    _keys: list[str]  # The columns of `forecasts` that name a series.
    _rows: pd.DataFrame  # Each row's "window", "weight" and outcome.
    _terms: dict[str, pd.DataFrame]  # For each forecaster, each row's part in the scores.
    _scorer: Scorer
    _source: _Source | None

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each score, and a column each for the model and the seasonal naive forecast."""
        scores = self._scores_by(np.zeros(len(self.forecasts))).iloc[0]
        return pd.DataFrame({name: scores[name] for name in self._terms})

    @property
    def by_step(self) -> pd.DataFrame:
        """The scores, with a row for each step of the horizon."""
        return self._scores_by(self.forecasts["ahead"].rename("step"))

    @property
    def by_series(self) -> pd.DataFrame:
        """The scores, with a row for each series."""
        keys = [self.forecasts[name] for name in self._keys]
        return self._scores_by(keys or np.zeros(len(self.forecasts), dtype=int))

    def by_level(self, hierarchy: Columns = None, over_horizon: bool = False) -> pd.DataFrame:
        """Return the scores, with a row for each level: the series, their groups, and the total.

        Args:
            hierarchy: Static columns, from the widest to the narrowest, such as
                `["state", "region"]`. Each of them splits the groups of those before it.
            over_horizon: Score each window's sum, and not its steps.
        """
        names = column_list(hierarchy)
        levels = {"series": self.totals(self._keys, over_horizon) if over_horizon else self}
        for depth in range(len(names), -1, -1):
            levels["/".join(names[:depth]) or "total"] = self.totals(names[:depth], over_horizon)
        scores = {name: level.scores.unstack() for name, level in levels.items()}
        return pd.DataFrame(scores).T.rename_axis("level")

    def totals(self, by: Columns = None, over_horizon: bool = False) -> "Backtest[Model]":
        """Return the backtest of totals, which are chosen as in `predict_totals`.

        An unknown value is left out of its total, and out of that total's forecast.
        """
        if self._source is None:
            raise ValueError("this backtest is already of totals: use the backtest of the series")
        return _score_totals(self.model, self._source, self._scorer, column_list(by), over_horizon)

    @property
    def service(self) -> pd.DataFrame:
        """For each quantile, what holding that much stock would have achieved.

        The "service level" is the share of rows whose demand it met in full, the "fill rate" is the
        share of all demand that it met, and "left over" is the mean stock that it left unsold.
        """
        levels, outcomes = self._scorer.chosen or DECILES, self.outcomes
        stock = self.forecasts.loc[outcomes.index, [f"q{level}" for level in levels]]
        reached = service_reached(stock, outcomes["y"], outcomes["weight"])
        return reached.set_axis(pd.Index(levels, name="quantile"))

    @property
    def n_values(self) -> int:
        """How many known values were scored."""
        return int(self._rows["y"].count())

    @property
    def outcomes(self) -> pd.DataFrame:
        """Each known value's "y" and "weight", and its forecast's "mean", "variance" and "pit"."""
        return self._rows.dropna(subset="y").drop(columns="window")

    @property
    def window_losses(self) -> pd.DataFrame:
        """Each window's part in the WQL, for the model and the seasonal naive forecast."""
        weights = self._rows["weight"]
        losses = pd.DataFrame({name: terms["WQL"] * weights for name, terms in self._terms.items()})
        size = (self._terms["model"]["size"] * weights).sum()
        return losses.groupby(self._rows["window"]).sum() / size

    def up_to(self, step: int) -> "Backtest[Model]":
        """Return the backtest of the first steps alone."""
        kept, source = self.forecasts["ahead"] <= step, self._source
        if source:
            is_later = torch.arange(source.y.shape[1], device="cpu") >= step
            source = source._replace(y=source.y.masked_fill(is_later, torch.nan))
        terms = {name: table[kept] for name, table in self._terms.items()}
        rows = self._rows[kept]
        return replace(
            self, forecasts=self.forecasts[kept], _rows=rows, _terms=terms, _source=source
        )

    def __repr__(self) -> str:
        return repr(self.scores)

    def _scores_by(self, groups: Any) -> pd.DataFrame:
        weights = self._rows["weight"]
        return pd.concat({k: scores_by(t, weights, groups) for k, t in self._terms.items()}, axis=1)


def score_series(
    model: Model, windows: WindowForecasts, roles: ColumnRoles, frame: pd.DataFrame, scorer: Scorer
) -> Backtest[Model]:
    """Return the backtest of the `windows`, which were read from the user's `frame`."""
    panel, windowing, slots = windows.panel, windows.windowing, windows.slots
    outcomes, weights = windows.outcomes(scorer.levels), panel.weights_at(slots)
    outcomes.y[weights == 0] = torch.nan
    chunks = windows.origins.split(_CHUNK_WINDOWS)
    naive = torch.cat([SeasonalNaive.of(panel, windowing, o).table(scorer.levels) for o in chunks])
    scales = mase_scales(panel, windowing.season, windows.origins)

    keys = pd.DataFrame({} if panel.ids is None else {roles.id: panel.ids[windows.series.numpy()]})
    forecasts = _forecast_rows(keys, windows, roles, outcomes.table, scorer, panel.values[slots])
    if panel.censored is not None:
        forecasts[roles.censored or "censored"] = panel.censored[slots].flatten().numpy()
    scored = _scored_rows(outcomes, naive, scales, weights, scorer)
    source = _Source(windows, roles, frame, outcomes.y)
    return Backtest(forecasts, model, list(keys.columns), *scored, scorer, source)


def _score_totals(
    model: Model, source: _Source, scorer: Scorer, by: list[str], over_horizon: bool
) -> Backtest[Model]:
    """Return the backtest in which the windows of one group and one cutoff are a single window."""
    windows, roles, frame, y = source
    panel, is_counted = windows.panel, ~y.isnan()
    keys = read_groups({"df": frame}, roles, panel.ids, by).iloc[windows.series.numpy()]
    groups, _ = number_groups(keys)
    merged, keys = number_groups(keys.assign(cutoff=panel.times(windows.origins - 1)))
    n_steps = 1 if over_horizon else y.shape[1]
    numbers = merged[:, None] * n_steps + torch.arange(y.shape[1], device="cpu") % n_steps

    def total(values: Tensor) -> Tensor:
        counted = values.where(is_counted, torch.nan).flatten()
        return add_up(counted, numbers.flatten()).view(-1, n_steps)

    parts = windows.totals(groups, numbers, scorer.levels, None, 0, is_counted)
    outcomes = _total_outcomes(parts, total(y), scorer)
    naive = SeasonalNaive.of(panel, windows.windowing, windows.origins).added(merged, is_counted)
    naive = naive.over_horizon() if over_horizon else naive
    weights = total(panel.weights_at(windows.slots)) / total(torch.ones_like(y))
    scales = naive.errors.abs().nanmean(1)
    scored = _scored_rows(outcomes, naive.table(scorer.levels), scales, weights, scorer)

    # The windows that make up a total have the same times, so the first can stand for them all.
    firsts = windows.take(torch.from_numpy(np.unique(merged.numpy(), return_index=True)[1]))
    observed = total(panel.values[windows.slots])
    forecasts = _forecast_rows(keys[by], firsts, roles, outcomes.table, scorer, observed)
    if over_horizon:
        last_step = int(is_counted.any(0).nonzero().max()) + 1
        forecasts = forecasts.drop(columns=roles.time).assign(ahead=last_step)
    return Backtest(forecasts, model, by, *scored, scorer, None)


def _total_outcomes(parts: Iterable[TotalForecasts], y: Tensor, scorer: Scorer) -> Outcomes:
    """Return the forecasts of totals beside their true values `y` `[windows, steps]`."""
    generator, summaries, start = torch.Generator().manual_seed(0), [], 0
    for part in parts:
        paths, truth = part.values(), y.flatten()[start : start + len(part.mean), None]
        draws = torch.rand(len(paths), generator=generator, dtype=y.dtype, device="cpu")
        pit = ((paths < truth).sum(1) + draws * (paths == truth).sum(1)) / paths.shape[1]
        variance = (paths - part.mean[:, None]).square().mean(1)
        table = part.table(scorer.levels).where(~truth.isnan(), torch.nan)
        summaries.append((table, variance, truth[:, 0], pit))
        start += len(paths)
    return Outcomes(*(torch.cat(v).unflatten(0, y.shape) for v in zip(*summaries, strict=True)))


def _forecast_rows(
    keys: pd.DataFrame,
    windows: WindowForecasts,
    roles: ColumnRoles,
    table: Tensor,
    scorer: Scorer,
    observed: Tensor,
) -> pd.DataFrame:
    """Return `Backtest.forecasts`, from each window's `keys` and its values `[windows, steps]`."""
    window, step = np.divmod(np.arange(observed.numel()), observed.shape[1])
    rows = keys.reindex(window).reset_index(drop=True)
    rows[roles.time] = windows.panel.times(windows.slots[window, step])
    rows = rows.join(as_frame(table, scorer.levels))
    rows = rows.assign(cutoff=windows.panel.times(windows.origins - 1)[window], ahead=step + 1)
    return rows.assign(**{roles.target: observed.flatten().numpy()})


def _scored_rows(
    outcomes: Outcomes, naive: Tensor, scales: Tensor, weights: Tensor, scorer: Scorer
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return each row's window, weight and outcome, and each forecaster's terms of the scores."""
    table, variance, y, pit = outcomes
    columns = {"y": y, "mean": table[..., 0], "variance": variance, "pit": pit, "weight": weights}
    rows = pd.DataFrame({name: values.flatten().numpy() for name, values in columns.items()})
    tables = {"model": table, "seasonal naive": naive}
    terms = {name: scorer.terms(forecast, y, scales) for name, forecast in tables.items()}
    return rows.assign(window=rows.index // y.shape[1]), terms
