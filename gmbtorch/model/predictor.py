"""Forecasts from an ensemble, for tables and series alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.chunks import Chunk, Chunks, Lines
from gmbtorch.data.table.domain import TrainingDomain
from gmbtorch.distributions.scaled import Scaling
from gmbtorch.members.spec import Learners
from gmbtorch.model.corrections import WindowCorrections
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.extrapolation import extrapolate
from gmbtorch.targets import Steps, Target
from gmbtorch.utils.modules import State

_ADJUSTMENTS = {
    "conformal_scores",
    "step_correlation",
    "series_loadings",
    *WindowCorrections._fields,
    *TrainingDomain._fields,
}
_MIXED_ROWS = 256  # Each is predicted once for each stand-in.
_PREFIX = "adjustments."

Group = TypeVar("Group", TrainingDomain, WindowCorrections)


@dataclass
class Predictor:
    """An ensemble, with the adjustments that were fitted after its rounds.

    Attributes:
        adjustments: Tensors by name. "conformal_scores" `[n]` come from `conformalize`.
            "step_correlation" `[horizon, horizon]` and "series_loadings" `[S, k]` make the copula
            that joins the steps and the series of sample paths. Series also have the
            fields of their `WindowCorrections`, and tables those of their `TrainingDomain`.
    """

    ensemble: BoostedEnsemble
    adjustments: State = field(default_factory=dict)

    @property
    def domain(self) -> TrainingDomain | None:
        """What the training table covered. Series and models of format 1 have none."""
        return self._group(TrainingDomain)

    @property
    def target(self) -> Target:
        """The target that decodes and scores the result of `points`."""
        return self.ensemble.target.extended if self.domain else self.ensemble.target

    def map(self, function: Callable[[Tensor], Tensor], chunks: Chunks) -> Tensor:
        """Apply `function` to the inputs on the ensemble's device, and gather it on the CPU."""
        with torch.inference_mode():
            parts = [function(chunk.x.to(self.ensemble.votes.device)).cpu() for chunk in chunks]
        return torch.cat(parts)

    def points(self, chunks: Chunks) -> Tensor:
        """Return the adjusted points of all the chunks, on the CPU."""
        return torch.cat([self._points(chunk).cpu() for chunk in chunks])

    def forecasts(self, chunks: Chunks) -> Iterator[Any]:
        """Yield the forecast of each chunk, so that only one chunk's bins are in memory."""
        return (self._decode(self._points(chunk), chunk.scaling) for chunk in chunks)

    def summarise(self, summary: Callable[[Any], Tensor], chunks: Chunks) -> Tensor:
        """Apply `summary` to each chunk's forecast, and gather the results on the CPU."""
        return torch.cat([summary(forecast).cpu() for forecast in self.forecasts(chunks)])

    def forecast(self, chunks: Chunks) -> Any:
        """Return one forecast of all the chunks, on the CPU."""
        parts = ((self._points(chunk).cpu(), chunk.scaling) for chunk in chunks)
        points, scalings = zip(*parts, strict=True)
        scaling = scalings[0] and Scaling.cat(scalings)
        return self._decode(torch.cat(points), scaling)

    def to_saved(self) -> tuple[State, dict[str, Any]]:
        """Return the model file's tensors and JSON document."""
        tensors, document = self.ensemble.to_saved()
        own = {_PREFIX + name: tensor.contiguous() for name, tensor in self.adjustments.items()}
        return tensors | own, document

    @classmethod
    def from_saved(cls, tensors: State, document: dict[str, Any], learner: Learners | None) -> Self:
        """Undo `to_saved`. An unknown adjustment is refused, since forecasts would lack it."""
        names = {key.removeprefix(_PREFIX) for key in tensors if key.startswith(_PREFIX)}
        if unknown := sorted(names - _ADJUSTMENTS):
            raise ValueError(f"the model has the adjustments {unknown}: upgrade gmbtorch")
        ensemble = BoostedEnsemble.from_saved(tensors, document["ensemble"], learner)
        return cls(ensemble, {name: tensors[_PREFIX + name].clone() for name in names})

    def _group(self, kind: type[Group]) -> Group | None:
        """Return the adjustments that are the fields of this `kind`, if the model has them."""
        if kind._fields[0] not in self.adjustments:
            return None
        return kind(*(self.adjustments[name] for name in kind._fields))

    @torch.no_grad()
    def _points(self, chunk: Chunk) -> Tensor:
        points = self._mix(chunk.x, chunk.unknown)
        if chunk.scaling and (corrections := self._group(WindowCorrections)):
            return corrections.apply(points, chunk.scaling, cast(Steps, self.target))
        if self.domain is None:
            return points
        points = self.ensemble.target.extend(points)
        if lines := chunk.lines:
            unknown = None if chunk.unknown is None else chunk.unknown[lines.rows]
            points[lines.rows.to(points.device)] = self._extrapolate(lines, unknown).to(
                points.device
            )
        return points

    def _mix(self, x: Tensor, unknown: Tensor | None) -> Tensor:
        """Return the ensemble's points. For `unknown` features, average them over the stand-ins."""
        device = self.ensemble.votes.device
        points = self.ensemble(x.to(device))
        if unknown is None or not unknown.any():
            return points
        for rows in unknown.any(1).nonzero()[:, 0].split(_MIXED_ROWS):
            filled = self.adjustments["stand_ins"].where(unknown[rows, None], x[rows, None])
            by_stand_in = self.ensemble(filled.flatten(0, 1).to(device))
            points[rows.to(device)] = by_stand_in.unflatten(0, filled.shape[:2]).mean(1)
        return points

    def _extrapolate(self, lines: Lines, unknown: Tensor | None) -> Tensor:
        """Return the extended points of the rows beyond the training range, on the CPU."""
        target, (n_rows, per_line, _) = self.ensemble.target, lines.x.shape
        # A column of few values, or a date of few years, repeats its knots.
        is_new = pad(lines.x.diff(dim=1).any(-1), (1, 0), value=True)
        unknown = None if unknown is None else unknown[is_new.nonzero()[:, 0]]
        distinct, places = self._mix(lines.x[is_new], unknown).cpu(), is_new.flatten().cumsum(0) - 1
        values = target.trend_values(distinct)[places].unflatten(0, (n_rows, per_line))
        shift, spread = extrapolate(values[:, 1:], lines)
        return target.extended.move(target.extend(distinct[places[::per_line]]), shift, spread)

    def _decode(self, points: Tensor, scaling: Scaling | None) -> Any:
        if scaling is None:
            return self.target.decode(points)
        return cast(Steps, self.target).distribution(points, scaling)
