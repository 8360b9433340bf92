"""The forecasts of some windows of a panel: one by one, as sample paths, and added up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import pandas as pd
import torch
from torch import Tensor

from gmbtorch.data.series.cutoffs import TrainingCutoffs
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
from gmbtorch.distributions.censoring import impute_pits
from gmbtorch.distributions.conformal_levels import ConformalLevels, quantiles_by_step
from gmbtorch.distributions.copula import Copula, PathSampler
from gmbtorch.distributions.dependence import Dependence
from gmbtorch.distributions.mixture import MergedDistribution
from gmbtorch.distributions.scaled import Scaling, SeriesDistribution
from gmbtorch.distributions.scores import draw_pit
from gmbtorch.distributions.totals import TotalForecasts, default_paths, forecast_totals
from gmbtorch.estimators.shared_bias import measure_bias, shift_scores
from gmbtorch.model.analogues import NewForecasts
from gmbtorch.model.blending import Blend, pretrained_deciles
from gmbtorch.model.predictor import Predictor
from gmbtorch.pretrained import QuantileForecaster
from gmbtorch.targets import Steps


class Outcomes(NamedTuple):
    """Forecasts beside what happened. Each field is `[windows, horizon]`, or has more axes.

    Attributes:
        table: `[windows, horizon, 1 + Q]`, the mean and then the quantiles.
        variance: The forecast's variance.
        y: The true value, NaN where unknown. A censored one is imputed.
        pit: The forecast's CDF at `y`, drawn from across any jump.
    """

    table: Tensor
    variance: Tensor
    y: Tensor
    pit: Tensor


@dataclass(frozen=True)
class WindowForecasts:
    """A fitted model's forecasts of W windows. They are computed on demand, a chunk at a time.

    Attributes:
        origins: `[W]`, the panel's slot of each window's first step.
        new: The forecasts of any series that have no history.
        shifts: `[W, horizon]`, any correction of a shared bias, in normal scores.
        blend: Any pretrained model's part in them.
    """

    predictor: Predictor
    windowing: Windowing
    cutoffs: TrainingCutoffs
    panel: Panel
    origins: Tensor
    new: NewForecasts | None = None
    shifts: Tensor | None = None
    blend: Blend | None = None

    @property
    def slots(self) -> Tensor:
        """The slots `[W, horizon]` that are forecast."""
        return self.windowing.ahead(self.origins)

    @property
    def series(self) -> Tensor:
        """Each window's series `[W]`."""
        return self.panel.series_at(self.origins)

    def take(self, windows: Tensor) -> Self:
        shifts = None if self.shifts is None else self.shifts[windows]
        blend = self.blend and self.blend.take(windows)
        return replace(self, origins=self.origins[windows], shifts=shifts, blend=blend)

    def built_on(self, pretrained: QuantileForecaster) -> Self:
        """Return the forecasts, blended with those of the model's `pretrained` forecaster."""
        inputs = self.windowing, self.panel, self.origins, self.predictor.device
        weight = float(self.predictor.adjustments["pretrained_weight"])
        return replace(self, blend=Blend(pretrained_deciles(pretrained, *inputs), weight))

    def without_shared_bias(self) -> Self:
        """Return the forecasts, corrected for the bias that these series have lately shared."""
        inputs = self.predictor, self.windowing, self.panel, self.origins
        return replace(self, shifts=measure_bias(*inputs, self._trained))

    def __iter__(self) -> Iterator[SeriesDistribution]:
        chunks = torch.arange(len(self.origins), device="cpu").split(self.windowing.chunk_size)
        return (self.take(windows)._forecast() for windows in chunks)

    def distribution(self) -> SeriesDistribution:
        """Return all the forecasts as one distribution `[W, horizon]`."""
        forecast = self._forecast()
        forecast.copula = self.copula()
        return forecast

    def table(self, quantiles: Sequence[float]) -> Tensor:
        """Return the mean and then the quantiles `[W, horizon, 1 + Q]`."""
        levels = self._conformal.guaranteed(quantiles)
        return torch.cat([_table(forecast, levels) for forecast in self])

    def paths(self, n_paths: int, generator: torch.Generator) -> Tensor:
        """Return sample paths `[n_paths, W, horizon]`."""
        paths = self.copula().draw([n_paths], generator)
        for levels, forecast in zip(paths.split(self.windowing.chunk_size, 1), self, strict=True):
            levels.copy_(forecast.icdf(levels))
        return paths

    def outcomes(self, quantiles: Sequence[float]) -> Outcomes:
        """Return the forecasts beside the panel's values."""
        levels, generator = self._conformal.guaranteed(quantiles), torch.Generator().manual_seed(0)
        y, parts = self.panel.values[self.slots], []
        for forecast, truth in zip(self, y.split(self.windowing.chunk_size), strict=True):
            pit = draw_pit(forecast, truth, generator).where(~truth.isnan(), torch.nan)
            parts.append((_table(forecast, levels), forecast.variance, truth, pit))
        outcomes = Outcomes(*map(torch.cat, zip(*parts, strict=True)))
        if self.panel.censored is not None:
            self._impute(outcomes, self.panel.censored[self.slots] & ~y.isnan())
        return outcomes

    def copula(self, groups: Tensor | None = None) -> Copula:
        """Return the windows' copula. A new series moves like the others in its group `[W]`."""
        dependence, trained = read_dependence(self.predictor, self.cutoffs), self._trained
        groups = torch.zeros_like(trained) if groups is None else groups
        copula = dependence.copula(trained, -self.panel.ages(self.origins), groups)
        return self.new.with_size_errors(copula, self.series) if self.new else copula

    def totals(
        self,
        groups: Tensor,
        numbers: Tensor,
        quantiles: Sequence[float],
        n_paths: int | None,
        seed: int,
        is_counted: Tensor | None = None,
    ) -> Iterator[TotalForecasts]:
        """Yield the forecasts of totals in the order of their numbers, a few at a time.

        Args:
            groups: `[W]`, the number of each window's group of series.
            numbers: `[W, horizon]`, the total that each step belongs to.
            quantiles: The levels of the quantiles that will be asked for.
            n_paths: How many paths to add up. None chooses by the size of the task.
            seed: The seed of the paths.
            is_counted: `[W, horizon]`, False for a step to leave out of its total.
        """
        is_counted = torch.ones_like(numbers).bool() if is_counted is None else is_counted
        order = numbers[:, 0].argsort(stable=True)
        windows = self.take(order)
        copula = windows.copula(groups[order])
        n_pairs = -(-(n_paths or default_paths(copula)) // 2)
        sampler = PathSampler(copula, n_pairs, torch.Generator().manual_seed(seed))
        return forecast_totals(
            windows, sampler, numbers[order], is_counted[order], self._conformal, quantiles
        )

    @property
    def _conformal(self) -> ConformalLevels:
        return ConformalLevels(self.predictor.adjustments.get("conformal_scores"))

    @property
    def _trained(self) -> Tensor:
        """The position `[W]` of each window's series in training, or -1 if it is new."""
        return self.cutoffs.find(self.panel)[self.series]

    def _forecast(self) -> SeriesDistribution:
        if self.new is None or not (is_new := self.new.positions[self.series] >= 0).any():
            return self._from_history()
        new = self.new.distribution[self.new.positions[self.series[is_new]]]
        if is_new.all():
            return new
        return MergedDistribution(self.take(~is_new)._from_history(), new, is_new)

    def _from_history(self) -> SeriesDistribution:
        chunks = self.windowing.chunks(self.panel, self.origins)
        parts = [(self.predictor.points([chunk]), chunk.scaling) for chunk in chunks]
        all_points, scalings = zip(*parts, strict=True)
        points, scaling = torch.cat(all_points), Scaling.cat(scalings)
        target = cast(Steps, self.predictor.target)
        if self.shifts is not None:
            points = shift_scores(points, self.shifts.flatten())
        if self.blend:
            points, scaling = self.blend.apply(target, points, scaling)
        return target.distribution(points, scaling)

    def _impute(self, outcomes: Outcomes, is_censored: Tensor) -> None:
        """Replace the censored values and their PITs, in place, by draws from above the bounds."""
        (windows,) = is_censored.any(1).nonzero(as_tuple=True)
        if not len(windows):
            return
        y, pit, is_known = outcomes.y, outcomes.pit, ~outcomes.y.isnan()
        chunks = windows.split(self.windowing.chunk_size)
        for some, forecast in zip(chunks, self.take(windows), strict=True):
            below_bound = forecast.cdf(y[some]) - forecast.point_mass(y[some])
            pit[some] = below_bound.where(is_censored[some], pit[some])
        pit[is_known] = impute_pits(pit[is_known], is_censored[is_known])
        for some, forecast in zip(chunks, self.take(windows), strict=True):
            imputed = forecast.icdf(pit[some].nan_to_num(0.5)).maximum(y[some])
            y[some] = imputed.where(is_censored[some], y[some])


def read_dependence(predictor: Predictor, cutoffs: TrainingCutoffs) -> Dependence:
    """Return a model's dependence. That of format 1 is only between the steps."""
    adjustments = predictor.adjustments
    if all(name in adjustments for name in Dependence._fields):
        return Dependence(*(adjustments[name] for name in Dependence._fields))
    return Dependence.between_steps(adjustments["step_correlation"], len(cutoffs.ids))


def as_frame(table: Tensor, quantiles: Sequence[float]) -> pd.DataFrame:
    """Name the columns of a `table` `[..., 1 + Q]` of means and quantiles."""
    names = ["mean", *(f"q{level}" for level in quantiles)]
    return pd.DataFrame(table.flatten(0, -2).numpy(), columns=names)


def _table(forecast: SeriesDistribution, levels: Tensor) -> Tensor:
    return torch.cat([forecast.mean[..., None], quantiles_by_step(forecast, levels)], dim=-1)
