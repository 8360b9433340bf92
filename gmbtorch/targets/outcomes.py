"""Outcomes: numbers drawn from an unknown distribution."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import linear, pad

from gmbtorch.data.observations import Observations, values_of
from gmbtorch.data.table.columns import as_matrix
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.binning import (
    Bounds,
    LogScale,
    check_bounds,
    even_positions,
    fit_bins,
    normal_positions,
    smoothed_histogram,
)
from gmbtorch.distributions.bins import Bins
from gmbtorch.distributions.censoring import impute, impute_by_pit
from gmbtorch.distributions.extension import Support, extend_bins, move, refinement
from gmbtorch.distributions.scores import (
    calibration_gaps,
    chance_inside,
    expected_outcomes,
    log_score,
)
from gmbtorch.maths.geometry import Geometry
from gmbtorch.maths.outliers import winsorise
from gmbtorch.targets.base import (
    PROBABILITY_FLOOR,
    Totals,
    floored_softmax,
    refuse_rows,
)
from gmbtorch.targets.bell import FOR_HEAVY_TAILS, USUAL, Bell, smooth_scale
from gmbtorch.targets.ordered import Ordered
from gmbtorch.utils.devices import upload
from gmbtorch.utils.limits import MAX_BINS, MAX_POINT_MASSES, check_limit

MISSING_EXPOSURE = (
    "the model was fitted with an exposure, so pass exposure= here too: a number for each row, or "
    "one for all, such as exposure=1"
)
UNEXPECTED_EXPOSURE = "exposure was given, but the model was fitted without one"
_MAX_ATOM_SHARE = 0.25  # With more of the rows on point masses, a smooth scale would crowd them.
_MIN_SMOOTH_ROWS = 100  # Fewer cannot teach a bell how much to leave in the tails.
_TAIL_REACH = 4  # In multiples of a tail's scale.


class Outcomes(Ordered):
    """A number, forecast as a softmax over bins. `Outcomes.from_values(y)` chooses the bins.

    A bin's logit is the sum of three terms. The first is the bin's log mass over all rows. The
    second is a bell curve whose location and width the learner gives, which a few rows are enough
    to learn. The third is a free shape, made of smooth bumps and a term for each point mass, with
    which many rows can give skew and several modes. Both curves are functions of the bins'
    positions, so the learner never meets the scale of `y`.

    Args:
        edges: `[K + 1]`, as in `Bins`.
        tail_scales: The widths of the two tails, as in `Bins`.
        masses: `[K]`, each bin's mass over all rows.
        positions: `[K]`, each bin's place in [0, 1].
        n_bumps: How many bumps make the free shape.
        log_scale: For heavy tails, the `LogScale` on which errors are measured while fitting.
        bell_scale: The smooth `LogScale` on which the bell lies, in place of the positions.
    """

    kind = "outcomes"
    log_masses: Tensor
    shapes: Tensor

    def __init__(
        self,
        edges: Sequence[float | str],
        tail_scales: Sequence[float],
        masses: Sequence[float],
        positions: Sequence[float],
        n_bumps: int = 24,
        log_scale: Sequence[float] | None = None,
        bell_scale: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        # Not a buffer, which a cast such as `.float()` would round.
        self.bins = Bins([float(edge) for edge in edges], tail_scales)
        check_limit("the number of bins", len(self.bins), MAX_BINS + 3 * MAX_POINT_MASSES)
        check_limit("the number of point masses", int(self.bins.is_atom.sum()), MAX_POINT_MASSES)
        check_limit("n_bumps", n_bumps, MAX_POINT_MASSES)
        if not len(masses) == len(positions) == len(self.bins):
            raise ValueError(
                f"masses and positions must have a number for each of {len(self.bins)} bins"
            )
        self.masses, self.positions, self.n_bumps = list(masses), list(positions), n_bumps
        self.log_scale = LogScale(*log_scale) if log_scale else None

        mass = torch.tensor(self.masses, dtype=torch.float64, device="cpu")
        position = mass.new_tensor(self.positions)
        shape = FOR_HEAVY_TAILS if log_scale else USUAL
        self.bell = Bell(shape, position, mass, self.bins.within.mean_minus(0), bell_scale)
        centres = torch.linspace(0, 1, n_bumps, device="cpu")
        bumps = (-((position - centres[:, None]) * n_bumps).square() / 2).exp()
        atoms = self.bins.is_atom.nonzero() == torch.arange(len(mass), device="cpu")
        shapes = torch.cat([shape.bump_height * bumps, atoms])
        self.register_buffer("log_masses", mass.log().float(), persistent=False)
        self.register_buffer("shapes", shapes.float(), persistent=False)
        means = self.bins.within.mean_minus(self.bins.within.anchor[0])
        if self.log_scale:
            means = self.log_scale.of_tensor(self.bins.within.mean_minus(0))
        gaps = pad(means.diff(), (0, 1))
        self.register_buffer("gaps", (gaps / (gaps.sum() or 1)).float(), persistent=False)
        self.atom_share = float((mass * self.bins.is_atom).max())
        self.d, self.out_features = len(mass), 2 + len(shapes)

    @classmethod
    def from_values(
        cls,
        y: ArrayLike,
        n_bins: int = 128,
        bounds: Bounds = (None, None),
        find_heavy_tails: bool = True,
        censored: ArrayLike | None = None,
        smooth_bell: bool = True,
    ) -> "Outcomes":
        """Return the target for outcomes like `y` `[n]`, which never leave `bounds`.

        Where `censored` `[n]` is true, the outcome is at least `y`, and the bins reach beyond it.
        A `smooth_bell` gets a `bell_scale`, unless the rows are few, censored or on point masses.
        """
        values = np.array(y, dtype=np.float64)
        _check_numbers(torch.from_numpy(values))
        if censored is not None:
            _, upper = check_bounds(bounds, values.min(), values.max())
            if bounds[0] is None and values.min() >= 0:  # Such as durations.
                bounds = 0.0, bounds[1]
            values = impute(values, np.asarray(censored, dtype=bool), upper)
        scale = LogScale.for_heavy_tails(values) if find_heavy_tails else None
        bins = fit_bins(values, n_bins, bounds, scale)
        counts = (
            bins.locate(torch.from_numpy(values)).bincount(minlength=len(bins)).double().numpy()
        )
        masses = smoothed_histogram(counts, bins)
        positions = normal_positions(masses) if scale else even_positions(counts, bins)
        arguments = bins.edges.tolist(), bins.tail_scales, masses.tolist(), positions.tolist()
        has_many_atoms = masses[bins.is_atom.numpy()].sum() > _MAX_ATOM_SHARE
        is_suited = len(values) >= _MIN_SMOOTH_ROWS and censored is None and not has_many_atoms
        if not (smooth_bell and is_suited):
            return cls(*arguments, log_scale=scale)
        bell_scale = scale or smooth_scale(bins.within.mean_minus(0).numpy(), positions, masses)
        # In a single bin, the few most extreme rows would all get the same forecast.
        finer = extend_bins(bins, _TAIL_REACH)
        return cls(*arguments, log_scale=scale, bell_scale=bell_scale)._refined(finer)[0]

    def forward(self, raw: Tensor) -> Tensor:
        with torch.autocast(raw.device.type, enabled=False):
            location, sharpness, shape = raw.to(self.shapes.dtype).tensor_split([1, 2], dim=-1)
            # A strided input would be multiplied row by row, at several times the cost.
            logits = linear(shape.contiguous(), self.shapes.T, self.log_masses)
            kernel = self.bell(location, sharpness)
            return floored_softmax(logits.sub(kernel, alpha=self.bell.shape.knee))

    def output_loss(self, raw: Tensor, y: Tensor) -> Tensor | float:
        """Return the loss of the bell's location, unless `y` holds bounds or exposures."""
        return self.bell.location_loss(self.branches(raw)[..., 0], y) if y.ndim == 1 else 0.0

    def locate(self, values: Tensor) -> Tensor:
        return self.bins.to(values.device).locate(values)

    def share_from(self, values: Tensor) -> Tensor:
        own = self.bins.to(values.device).within.at(self.locate(values))
        return (1 - own.cdf(values.double())).where(own.scale > 0, values <= own.anchor)

    def check(self, y: Tensor) -> None:
        is_packed = y.ndim == 2 and y.shape[1] == 2 and bool((y[:, 1] == (y[:, 1] > 0)).all())
        _check_numbers(y := values_of(y) if is_packed else y)
        bounds = self.bins.edges[[0, -1]].tolist()
        refuse_rows(~self.bins.covers(y.double().cpu()), y, f"y must lie within {bounds}")

    def read(self, y: pd.DataFrame) -> Tensor:
        """Return `y` `[n]` unchecked, since a new row may lie outside bounds that were inferred."""
        return torch.from_numpy(as_matrix(y)[:, 0])

    @property
    def marginal(self) -> Tensor:
        """The point `[K]` that describes all the training rows together, on the CPU."""
        return self.bins.edges.new_tensor(self.masses)

    def binned(self, points: Tensor) -> BinnedDistribution:
        """Return the distributions that have the probabilities `points` `[..., K]`."""
        return BinnedDistribution(points, self.bins)

    def distribution(self, points: Tensor, exposure: Tensor | None = None) -> Any:
        """Return the forecasts that the predicted `points` `[..., K]` stand for."""
        if exposure is not None:
            raise ValueError(UNEXPECTED_EXPOSURE)
        return self.binned(points)

    def decode(self, points: Tensor) -> Any:
        return self.distribution(points)

    def per_unit(self, values: Tensor, y: Tensor) -> Tensor:
        """Return `values` `[n]` of the rows `y`, on the scale of the bins."""
        return values

    def project(self, cdf: Callable[[Tensor], Tensor]) -> Tensor:
        return (
            self.bins.to(self.shapes.device).masses(cdf).to(self.shapes.dtype) + PROBABILITY_FLOOR
        )

    def totals(self, y: Tensor, weights: Tensor) -> Totals:
        """Return the rates of the point masses, and a mean that no wild value moves."""
        y, weights = y.double(), weights / weights.sum()
        rates = self.bins.locate(y).bincount(weights, len(self.bins))
        mean = y.median() + weights @ (winsorise(y) - y.median())
        return Totals(rates.where(self.bins.is_atom, math.nan), self.bins.within.mean_minus(mean))

    def expected_totals(self, points: Tensor, y: Tensor, weights: Tensor) -> Totals:
        """Return the `totals` of censored rows, whose forecasts `points` fill them in."""
        rates = (weights / weights.sum()) @ self.complete(points, y).double()
        totals = self.totals(self.expected_values(points, y), weights)
        return totals._replace(rates=rates.where(self.bins.is_atom, math.nan))

    def expected_values(self, points: Tensor, y: Tensor) -> Tensor:
        """Return the outcomes `[n]` on the scale of the bins, a censored one as `points` expect."""
        values, is_censored, exposure = Observations.unpack(y)
        expected = expected_outcomes(self.distribution(points, exposure), values, is_censored)
        return self.per_unit(expected, y)

    def bin_means(self, device: torch.device) -> Tensor:
        return self.bins.to(device).within.mean_minus(0)

    def trend_values(self, points: Tensor) -> Tensor:
        return self.binned(points).mean[:, None]

    def move(self, points: Tensor, shift: Tensor, spread: Tensor) -> Tensor:
        if self.d == 1:
            return points
        masses = move(self.binned(points), shift[:, 0], spread[:, 0], self._support)
        return masses.to(points.dtype) + PROBABILITY_FLOOR

    @property
    def extended(self) -> "Outcomes":
        return self._extension[0]

    def extend(self, points: Tensor) -> Tensor:
        _, owners, shares = self._extension
        owners, shares = upload(owners, points.device), upload(shares, points.device)
        return points.gather(1, owners.expand(points.shape[0], -1)) * shares.to(points.dtype)

    @cached_property
    def _support(self) -> Support:
        return Support.of(self.bins, self.marginal)

    @cached_property
    def _extension(self) -> tuple["Outcomes", Tensor, Tensor]:
        return self._refined(extend_bins(self.bins))

    def _refined(self, bins: Bins) -> tuple["Outcomes", Tensor, Tensor]:
        """Return the target on finer `bins`, and their `refinement`."""
        owners, shares = refinement(self.bins, bins)
        masses, positions = (shares.new_tensor(v)[owners] for v in (self.masses, self.positions))
        finer = {"edges": bins.edges, "masses": masses * shares, "positions": positions}
        changed: dict[str, Any] = {name: values.tolist() for name, values in finer.items()}
        changed["tail_scales"] = bins.tail_scales
        return type(self)(**self.config() | changed), owners, shares

    def report_scores(self, points: Tensor, y: Tensor, geometry: str) -> dict[str, Tensor]:
        """Return the scores. Those that need the outcome itself are NaN for a censored row."""
        values, is_censored, exposure = Observations.unpack(y)
        forecast, is_unknown = self.distribution(points, exposure), self.is_censored(y)
        interval = forecast.interval(0.9)
        scores = {
            "CRPS": forecast.crps(values).masked_fill(is_unknown, math.nan),
            "log score": log_score(forecast, values, is_censored),
            "90% coverage": chance_inside(forecast, interval, values, is_censored),
            "90% width": interval.diff()[:, 0],
            "calibration error": calibration_gaps(forecast, values, is_censored=is_censored),
            "bias": (errors := (forecast.mean - values).masked_fill(is_unknown, math.nan)),
            "RMSE": errors.square(),
        }
        return scores if y.ndim == 1 else {"log score": scores["log score"]} | scores

    def score(self, name: str, points: Tensor, y: Tensor) -> Tensor:
        """Return the CRPS or the log score. Rows that may be censored only have the latter."""
        values, is_censored, exposure = Observations.unpack(y)
        forecast = self.distribution(points, exposure)
        if name == self.default_score(y) == "crps":
            return forecast.crps(values)
        return log_score(forecast, values, is_censored)

    def selection_score(self, points: Tensor, y: Tensor) -> Tensor:
        """With heavy tails a few rows make most of the CRPS, so take it on the log scale."""
        if y.ndim > 1:
            return self.binned_log_score(points, y)
        if not self.log_scale:
            return super().selection_score(points, y)
        return self.calibration_loss(points.double(), self.encode(y))

    def nonconformity(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        """Return minus the smaller of `P(Y <= y)` and `P(Y >= y)`."""
        values, _, exposure = Observations.unpack(y)
        forecast = self.distribution(points, exposure)
        if (is_censored := self.is_censored(y)).any():
            values = impute_by_pit(forecast, values, is_censored)
        cdf = forecast.cdf(values)
        return -cdf.minimum(1 - cdf + forecast.point_mass(values))

    def config(self) -> dict[str, Any]:
        # JSON has no infinity.
        edges = [edge if math.isfinite(edge) else str(edge) for edge in self.bins.edges.tolist()]
        scales = {"log_scale": self.log_scale, "bell_scale": self.bell.scale}
        return {
            "edges": edges,
            "tail_scales": self.bins.tail_scales,
            "masses": self.masses,
            "positions": self.positions,
            "n_bumps": self.n_bumps,
        } | {name: list(scale) for name, scale in scales.items() if scale}


def _check_numbers(y: Tensor) -> None:
    if y.ndim != 1 or len(y) == 0:
        raise ValueError(f"y must hold one number a row, got shape {list(y.shape)}")
    refuse_rows(~y.isfinite(), y, "y must be finite")
