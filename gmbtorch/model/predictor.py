"""Forecasts from an ensemble, for tables and series alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.chunks import Chunk, Chunks, Lines
from gmbtorch.data.table.domain import TrainingDomain
from gmbtorch.distributions.dependence import Dependence
from gmbtorch.distributions.scaled import Scaling
from gmbtorch.members.spec import Learners
from gmbtorch.model.corrections import WindowCorrections
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.extrapolation import follow_lines
from gmbtorch.targets import Outcomes, Steps, Target
from gmbtorch.utils.devices import upload
from gmbtorch.utils.modules import State
from gmbtorch.utils.threads import count_threads

_CONFORMAL = "conformal_scores", "conformal_cutoffs"
_ADJUSTMENTS = {
    *_CONFORMAL,
    "pretrained_weight",
    *Dependence._fields,
    *WindowCorrections._fields,
    *TrainingDomain._fields,
}
# A CPU is fastest on what fits in its cache. A GPU makes Python wait a few times for each chunk.
_ROWS_A_THREAD, _GPU_CHUNK_ROWS = 4096, 2**17
_MAX_CHUNK_CELLS = 2**26  # Bounds the memory of a chunk of wide rows.
_LINES_IN_CHUNK = 1 / 128  # Following a line takes the memory of many plain rows.
_PREFIX = "adjustments."

Group = TypeVar("Group", TrainingDomain, WindowCorrections)


@dataclass
class Predictor:
    """An ensemble, with the adjustments that were fitted after its rounds.

    Attributes:
        adjustments: Tensors by name. "conformal_scores" come from `conformalize`, and so do a
            forecaster's "conformal_cutoffs". Series have the fields of their `Dependence` and
            their `WindowCorrections`, and any "pretrained_weight". Tables have the fields of their
            `TrainingDomain`.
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

    @property
    def device(self) -> torch.device:
        """Where the ensemble runs."""
        return self.ensemble.votes.device

    @property
    def chunk_rows(self) -> int:
        """How many rows of a table to predict at once."""
        wanted = _ROWS_A_THREAD * count_threads() if self.device.type == "cpu" else _GPU_CHUNK_ROWS
        width = self.target.d + self.ensemble.learners[0].arguments["in_features"]
        return min(wanted, max(_MAX_CHUNK_CELLS // width, _ROWS_A_THREAD))

    def without_conformal(self) -> State:
        """Return the adjustments that another ensemble may take over. A guarantee is not one."""
        return {name: value for name, value in self.adjustments.items() if name not in _CONFORMAL}

    def map(self, function: Callable[[Tensor], Tensor], chunks: Chunks) -> Tensor:
        """Apply `function` to the inputs on the ensemble's device, and gather it on the CPU."""
        with torch.inference_mode():
            parts = [function(upload(chunk.x, self.device)).cpu() for chunk in chunks]
        return torch.cat(parts)

    def points(self, chunks: Chunks) -> Tensor:
        """Return the adjusted points of all the chunks, on the CPU."""
        return torch.cat([self._points(chunk).cpu() for chunk in chunks])

    def forecasts(self, chunks: Chunks) -> Iterator[Any]:
        """Yield the forecast of each chunk, so that only one chunk's bins are in memory."""
        return (
            self._decode(self._points(chunk), chunk.scaling, chunk.exposure) for chunk in chunks
        )

    def summarise(self, summary: Callable[[Any], Tensor], chunks: Chunks) -> Tensor:
        """Apply `summary` to each chunk's forecast, and gather the results on the CPU."""
        return torch.cat([summary(forecast).cpu() for forecast in self.forecasts(chunks)])

    def forecast(self, chunks: Chunks) -> Any:
        """Return one forecast of all the chunks, on the CPU."""
        parts = ((self._points(chunk).cpu(), chunk.scaling, chunk.exposure) for chunk in chunks)
        points, scalings, exposures = zip(*parts, strict=True)
        exposure = None if exposures[0] is None else torch.cat(exposures)
        scaling = scalings[0] and Scaling.cat(scalings)
        return self._decode(torch.cat(points), scaling, exposure)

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
        if chunk.lines and chunk.beyond is not None and chunk.unknown is not None:
            return self._with_lines(chunk.x, chunk.unknown, chunk.beyond, chunk.lines)
        points = self._mix(chunk.x, chunk.unknown)
        if chunk.scaling and (corrections := self._group(WindowCorrections)):
            return corrections.apply(points, chunk.scaling, cast(Steps, self.target))
        return points if self.domain is None else self.ensemble.target.extend(points)

    def _with_lines(self, x: Tensor, unknown: Tensor, beyond: Tensor, lines: Lines) -> Tensor:
        """Return the extended points of a chunk, whose rows `beyond` follow their `lines`."""
        target = self.ensemble.target
        # A column of few values, or a date of few years, repeats its knots.
        is_new = pad(lines.x.diff(dim=1).any(-1), (1, 0), value=True)
        is_inside = x.new_ones(len(x), dtype=torch.bool).index_fill(0, beyond, False)
        asked_by = torch.cat([is_inside.nonzero()[:, 0], beyond[is_new.nonzero()[:, 0]]])
        answers = self._mix(torch.cat([x[is_inside], lines.x[is_new]]), unknown[asked_by])

        # A row beyond the range holds some other row's answer, until it is replaced below.
        points = target.extend(answers[upload(is_inside.cumsum(0) - 1, self.device)])
        knot_places = is_inside.sum() + is_new.flatten().cumsum(0).view_as(is_new) - 1
        n_lines = int(self.chunk_rows * _LINES_IN_CHUNK)
        parts = (upload(t, self.device).split(n_lines) for t in (beyond, knot_places, *lines))
        for rows, places, *fields in zip(*parts, strict=True):
            points[rows] = follow_lines(target, answers[places], Lines(*fields))
        return points

    def _mix(self, x: Tensor, unknown: Tensor | None) -> Tensor:
        """Return the ensemble's points. For `unknown` features, average them over the stand-ins."""
        x = upload(x, self.device)
        if unknown is None or not unknown.any():
            return self.ensemble(x)
        stand_ins = upload(self.adjustments["stand_ins"], self.device)
        mixed_rows = upload(unknown.any(1).nonzero()[:, 0], self.device)
        unknown = upload(unknown, self.device)

        def filled(rows: Tensor) -> Tensor:
            return stand_ins.where(unknown[rows, None], x[rows, None]).flatten(0, 1)

        def averaged(by_stand_in: Tensor) -> Tensor:
            return by_stand_in.unflatten(0, (-1, len(stand_ins))).mean(1)

        # The first of the mixed rows go with the others, so that most chunks need only one call.
        first, *later = mixed_rows.split(self.chunk_rows // len(stand_ins))
        points, by_stand_in = self.ensemble(torch.cat([x, filled(first)])).tensor_split([len(x)])
        points[first] = averaged(by_stand_in)
        for rows in later:
            points[rows] = averaged(self.ensemble(filled(rows)))
        return points

    def _decode(self, points: Tensor, scaling: Scaling | None, exposure: Tensor | None) -> Any:
        if exposure is not None:
            return cast(Outcomes, self.target).distribution(points, exposure)
        if scaling is None:
            return self.target.decode(points)
        return cast(Steps, self.target).distribution(points, scaling)
