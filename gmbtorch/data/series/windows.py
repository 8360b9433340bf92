"""Cut windows from a panel. Each is scaled using its own past only, so nothing leaks."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.chunks import Chunk
from gmbtorch.data.observations import Observations
from gmbtorch.data.rows import subsample
from gmbtorch.data.series.anchors import (
    blended_anchor,
    latest_known,
    mask_outliers,
    mean_deviation,
    row_mean,
)
from gmbtorch.data.series.decomposition import decomposed_anchor
from gmbtorch.data.series.effects import CovariateEffects, fit_effects
from gmbtorch.data.series.imputation import GOLDEN_RATIO, impute
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.support import Support
from gmbtorch.distributions.binning import Bounds
from gmbtorch.distributions.scaled import Scaling
from gmbtorch.utils.devices import constant
from gmbtorch.utils.limits import MAX_CONTEXT, MAX_HORIZON, check_limit

_CHUNK_ROWS, _MAX_CHUNK_WINDOWS = 16_384, 1024
_FARTHEST_INPUT = 50
_RECENT_STEPS, _PSEUDO_COUNT = 7, 0.2
_PRIOR_VALUES = 2  # The usual scale counts as much as this many known values.
_REFITS = 6  # Of the effects, each time on better stand-ins for the censored values.


@dataclass
class Windowing:
    """Cuts windows. A window's origin is the slot of the first value that it forecasts.

    Attributes:
        context: The steps before the origin that a window reads.
        horizon: The steps that it forecasts.
        season: The steps in the shortest season, or 1.
        support: The values that the series can take.
        typical: The scale of a series that has only ever been zero.
        relative_scale: A window's usual scale, as a share of the size of its values. It stands in
            where few values are known. Models of format 1 have none, and give every past of zeros
            the `typical` scale.
        effects: What the future covariates do to a value, if a simple regression finds much.
        has_zeros: Whether training had values on the lower bound, which then get channels.
        has_censoring: Whether training had censored values, which then get a channel.
        seasons: Those whose patterns make the anchor. Models of format 1 have a simpler anchor.
        patternless_scale: The `relative_scale` without those patterns, as before they have shown.
    """

    context: int
    horizon: int
    season: int
    support: Support
    typical: float
    relative_scale: float | None = None
    effects: CovariateEffects | None = None
    has_zeros: bool | None = None
    has_censoring: bool | None = None
    seasons: list[int] | None = None
    patternless_scale: float | None = None

    def __post_init__(self) -> None:
        check_limit("horizon", self.horizon, MAX_HORIZON)
        check_limit("context", self.context, MAX_CONTEXT)
        if self.context < self.season:
            raise ValueError(
                f"context must hold a season of {self.season} steps, got {self.context}"
            )

    @classmethod
    def fit(
        cls, panel: Panel, context: int, horizon: int, seasons: list[int], bounds: Bounds
    ) -> Self:
        season = seasons[0] if seasons else 1
        visible = [n for n in seasons if n > 1 and (n == season or 1.5 * n <= context)]
        (slots,) = (~panel.values.isnan()).nonzero(as_tuple=True)
        sizes = panel.latest_size(subsample(slots, _MAX_CHUNK_WINDOWS, seed=0) + 1)
        # A series that has only been zero is more like the small series than the large ones.
        typical = float(sizes[sizes > 0].quantile(0.1)) if sizes.any() else 1.0
        support, effects = Support.fit(panel.values[slots], bounds), fit_effects(panel, season)
        plain = cls(context, horizon, season, support, typical, effects=effects, seasons=visible)

        origins = subsample(slots, plain.chunk_size, seed=0) + 1
        relative_scale = plain._relative_scale(panel, origins)
        patternless_scale = replace(plain, seasons=[])._relative_scale(panel, origins)
        has_zeros = bool((panel.values == support.inferred[0]).any())
        fitted = replace(
            plain,
            relative_scale=relative_scale,
            patternless_scale=patternless_scale,
            has_zeros=has_zeros,
        )
        if panel.censored is not None and panel.censored[slots].any():
            # Stock runs out on busy days, so capped values understate what makes a day busy.
            fitted.has_censoring = True
            fitted.effects = None
            for refit in range(1, _REFITS + 1) if panel.future.shape[1] else ():
                fitted.effects = fit_effects(fitted.uncensored(panel), season, refit < _REFITS)
        return fitted

    @property
    def chunk_size(self) -> int:
        """How many windows to forecast at a time, so that memory stays bounded."""
        return min(_MAX_CHUNK_WINDOWS, _CHUNK_ROWS // self.horizon)

    def chunks(self, panel: Panel, origins: Tensor, plans: Tensor | None = None) -> Iterator[Chunk]:
        """Yield the `inputs` of the windows at these `origins`, a chunk at a time."""
        for start in range(0, len(origins), self.chunk_size):
            part = slice(start, start + self.chunk_size)
            past, own_plans = (
                self.past(panel, origins[part]),
                None if plans is None else plans[part],
            )
            yield Chunk(*self.inputs(panel, origins[part], past, plans=own_plans))

    def past(self, panel: Panel, origins: Tensor) -> Tensor:
        """Return the values `[batch, context]` before each origin. Unknown ones are NaN."""
        slots = origins[:, None] + torch.arange(-self.context, 0, device=origins.device)
        starts = panel.starts[panel.series_at(origins), None]
        return panel.values[slots.clamp_min(0)].where(slots >= starts, torch.nan)

    def uncensored(self, panel: Panel) -> Panel:
        """Return the panel with its censored values filled in.

        The stand-ins depend on later values too. So they serve to set up a fit, never as inputs.
        """
        if panel.censored is None:
            return panel
        (slots,), values = panel.censored.nonzero(as_tuple=True), panel.values.clone()
        stops = panel.stops[panel.series_at(slots)]
        origins = (stops - (stops - 1 - slots) // self.context * self.context).unique()
        for part in origins.split(self.chunk_size):
            window = part[:, None] + torch.arange(-self.context, 0, device=part.device)
            past, window = self.past(panel, part), window.clamp_min(0)
            features, whole = panel.future[window], self.support.limits(past).whole
            is_censored = panel.censored[window] & ~past.isnan()
            offset, factor = self.effects(features) if self.effects else (0.0, 1.0)
            filled = offset + factor * self._plain(past, features, is_censored, whole)
            filled = filled.round().where(whole, filled).fmax(past)
            values[window[is_censored]] = filled[is_censored]
        return replace(panel, values=values, censored=None)

    def ahead(self, origins: Tensor) -> Tensor:
        """Return the slots `[batch, horizon]` to forecast."""
        return origins[:, None] + torch.arange(self.horizon, device=origins.device)

    def inputs(
        self,
        panel: Panel,
        origins: Tensor,
        past: Tensor,
        lengths: Tensor | None = None,
        plans: Tensor | None = None,
    ) -> tuple[Tensor, Scaling]:
        """Return a learner's inputs `[batch, context + horizon, channels]`, and their scaling.

        The channels are listed in docs/series.md. With `lengths` `[batch]`, each window is as if
        its series had begun at most that many steps before the origin. `plans`
        `[batch, horizon, features]` take the place of the future covariates in the horizon.
        """
        series = panel.series_at(origins)
        starts = panel.starts[series]
        starts = starts if lengths is None else starts.maximum(origins - lengths)
        slots = origins[:, None] + torch.arange(-self.context, self.horizon, device=past.device)
        inside, slots = slots >= starts[:, None], slots.maximum(starts[:, None])
        limits, past = self.support.limits(past), past.where(inside[:, : self.context], torch.nan)

        future, latest_size = panel.future[slots], panel.latest_size(origins)[:, None]
        if plans is not None:
            future[:, self.context :] = plans
        is_censored = panel.censored_at(slots[:, : self.context])
        plain, offset, factor = self._without_effects(past, future, is_censored, limits.whole)
        own, anchor, scale = self._standardise(plain, latest_size)
        volatility = scale / (scale + row_mean(plain.abs()))
        if self.effects:
            anchor, scale = offset + factor * anchor, factor * scale
        covariates = [
            panel.calendar[slots + panel.shifts[series, None]] * inside[..., None],
            future * inside[..., None],
            panel.past[slots].where((inside & (slots < origins[:, None]))[..., None], 0),
            panel.static[series, None].expand(-1, slots.shape[1], -1),
        ]
        channels, n_known = [own, *covariates], (~past.isnan()).sum(1, keepdim=True)
        if self.relative_scale is not None:
            channels.append((2 * n_known.rsqrt())[..., None].expand(-1, slots.shape[1], 1))
        if self.has_zeros:
            channels.append(_zero_channels(past - limits.lower, self.horizon))
        if self.has_censoring:
            marks = ~past.isnan() & (False if is_censored is None else is_censored)
            channels.append(pad(marks, (0, self.horizon))[..., None])
        return torch.cat(channels, dim=-1), Scaling(anchor, scale, *limits, n_known, volatility)

    def with_context(self, context: int) -> Self:
        """Return the windowing with a `context` this long, unless it has a longer one."""
        return replace(self, context=max(context, self.context))

    def plain_past(self, panel: Panel, origins: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the past `[batch, context]` without outliers, censoring or covariates' effects.

        Also return the `offset` and the `factor` `[batch, horizon]` that put those effects back.
        """
        steps = torch.arange(-self.context, self.horizon, device=origins.device)
        past, slots = self.past(panel, origins), (origins[:, None] + steps).clamp_min(0)
        is_censored, whole = (
            panel.censored_at(slots[:, : self.context]),
            self.support.limits(past).whole,
        )
        return self._without_effects(past, panel.future[slots], is_censored, whole)

    def outcomes(
        self, origins: Tensor, values: Tensor, scaling: Scaling, is_censored: Tensor | None
    ) -> Tensor:
        """Return the targets `[batch * horizon]`: `asinh((values - anchor) / scale)`.

        A value on a bound gives an infinity, and an unknown value gives 0. With `is_censored`
        `[batch, horizon]`, the targets are packed `Observations`.
        """
        slots, (anchor, scale, lower, upper, whole, *_) = self.ahead(origins), scaling
        # A whole number stands for all values that round to it, so it is dithered evenly.
        dither = (slots.double() * GOLDEN_RATIO).frac()
        if is_censored is not None:
            dither = dither * ~is_censored  # A bound takes in all of those values.
            is_censored = is_censored.flatten()
        scaled = ((values + whole * (dither - 0.5) - anchor) / scale).asinh().nan_to_num(0)
        scaled = scaled.where(values != upper, math.inf).where(values != lower, -math.inf)
        return Observations(scaled.flatten(), is_censored).pack()

    def config(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        effects = CovariateEffects(**config["effects"]) if "effects" in config else None
        parts = {"support": Support(**config["support"]), "effects": effects}
        return cls(**config | parts)  # type: ignore[arg-type]

    def _relative_scale(self, panel: Panel, origins: Tensor) -> float:
        """Return the median of these windows' scales, as shares of the size of their values."""
        past = self.past(panel, origins)
        ratios = self.inputs(panel, origins, past)[1].scale[:, :1] / row_mean(past.abs())
        return float(ratios.nan_to_num(posinf=1).median())

    def _without_effects(
        self, past: Tensor, future: Tensor, is_censored: Tensor | None, whole: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return `plain_past`, given the `future` covariates `[batch, context + horizon, f]`."""
        features, gains = future[:, : self.context], None
        if self.effects and is_censored is None:  # Capped values would understate a response.
            gains = self.effects.gains(past, features)
        plain = self._plain(past, features, is_censored, whole, gains)
        if self.effects:
            return plain, *self.effects(future[:, self.context :], gains)
        zeros = past.new_zeros(len(past), self.horizon)
        return plain, zeros, zeros + 1

    def _plain(
        self,
        past: Tensor,
        features: Tensor,
        is_censored: Tensor | None,
        whole: Tensor,
        gains: Tensor | None = None,
    ) -> Tensor:
        """Return the `past` without its covariates' effects, its outliers or its censoring."""

        def without_effects(values: Tensor) -> Tensor:
            return self.effects.remove(values, features, gains) if self.effects else values

        plain = mask_outliers(without_effects(past))
        if is_censored is None:
            return plain
        # A count stands for all that round to it, so its bound lies a half lower.
        bounds = without_effects(past - 0.5 * (whole & (past != 0))).where(is_censored, math.nan)
        return impute(plain, bounds, whole, self.season, self.relative_scale or 0.0)

    def _standardise(self, past: Tensor, latest_size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the series' channels, the anchor `[batch, horizon]` and the scale `[batch, 1]`.

        `latest_size` `[batch, 1]` is that of each series' last non-zero value, however long ago.
        """
        # Differences from a value of the window keep their precision in float32.
        base = latest_known(past, dim=1)
        size = past.abs().nan_to_num(0).amax(1, keepdim=True)
        if self.relative_scale is not None:
            size = size.where(size > 0, latest_size)
        size = size.where(size > 0, self.typical)
        centred = ((past - base) / size).float()
        if self.seasons is None:
            anchor, scale = blended_anchor(centred, self.horizon, self.season)
        else:
            anchor, scale = decomposed_anchor(centred, self.horizon, self.seasons)
        n_known = (~past.isnan()).sum(1, keepdim=True)
        scale = scale.where(scale > 0, (1 / n_known).where(base != 0, 1))
        if self.relative_scale:  # A few values can be close together, or far apart, by chance.
            shares = torch.where(
                n_known > self.season,
                self.relative_scale,
                self.patternless_scale or self.relative_scale,
            )
            usual = shares * (row_mean(past.abs()) / size).float()
            doubt = _PRIOR_VALUES / (_PRIOR_VALUES + n_known - 1)
            scale = scale * (usual / scale).where(usual > 0, 1) ** doubt
        spread = scale + mean_deviation(centred)

        residuals = (centred - anchor[:, : self.context]) / scale
        residuals = pad(residuals, (0, self.horizon), value=math.nan)
        height = (anchor + (base / size).float()) / scale
        own = [
            _squash(residuals.nan_to_num(0)),
            ~residuals.isnan(),
            _squash((anchor - row_mean(centred)) / spread),
            _squash(anchor / scale),
            (height.abs() + 1).log().copysign(height) / 2,
            ((spread / scale).log() / 2).expand_as(anchor),
        ]
        return torch.stack(own, dim=-1), base + size * anchor[:, self.context :], size * scale


def _zero_channels(heights: Tensor, horizon: int) -> Tensor:
    """Return `[batch, context + horizon, 3]` from the past's `heights` above the lower bound.

    The first marks each value on the bound. The others hold the log odds of a value above it,
    over the whole context and over its latest steps.
    """
    is_zero, is_above = heights == 0, heights > 0
    ages = torch.arange(heights.shape[1], 0, -1, device=heights.device)[:, None]
    weights = (-ages / constant([math.inf, _RECENT_STEPS], heights)).exp().float()
    zeros, others = (mask.float() @ weights + _PSEUDO_COUNT for mask in (is_zero, is_above))
    marks = pad(is_zero, (0, horizon))[..., None]
    return torch.cat([marks, (others / zeros).log()[:, None].expand(-1, marks.shape[1], -1)], -1)


def _squash(values: Tensor) -> Tensor:
    """Leave values up to 2 nearly alone, and take the root of larger ones. asinh is far slower."""
    values = values.clamp(-_FARTHEST_INPUT, _FARTHEST_INPUT)
    return values * (1 + values.square() / 4).rsqrt().sqrt()
