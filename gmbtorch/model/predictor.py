"""Forecasts from an ensemble, for tables and series alike."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from gmbtorch.distributions.scaled import Scaling, SeriesDistribution
from gmbtorch.members.spec import Learners
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.utils.modules import State

# Encoded inputs, a chunk at a time. Series also give each window's scaling.
Chunks = Iterable[tuple[Tensor, Scaling | None]]

_ADJUSTMENTS = {"conformal_scores", "step_correlation"}
_PREFIX = "adjustments."


@dataclass
class Predictor:
    """An ensemble, with the adjustments that were fitted after its rounds.

    Attributes:
        adjustments: Tensors by name. "conformal_scores" `[n]` come from `conformalize`.
            "step_correlation" `[horizon, horizon]` joins the steps of a series' sample paths.
    """

    ensemble: BoostedEnsemble
    adjustments: State = field(default_factory=dict)

    def map(self, function: Callable[[Tensor], Tensor], chunks: Chunks) -> Tensor:
        """Apply `function` to the inputs on the ensemble's device, and gather it on the CPU."""
        return torch.cat([result.cpu() for result, _ in self._run(function, chunks)])

    def forecasts(self, chunks: Chunks) -> Iterator[Any]:
        """Yield the forecast of each chunk, so that only one chunk's bins are in memory."""
        return (self._decode(*part) for part in self._run(self.ensemble, chunks))

    def summarise(self, summary: Callable[[Any], Tensor], chunks: Chunks) -> Tensor:
        """Apply `summary` to each chunk's forecast, and gather the results on the CPU."""
        return torch.cat([summary(forecast).cpu() for forecast in self.forecasts(chunks)])

    def forecast(self, chunks: Chunks) -> Any:
        """Return one forecast of all the chunks, on the CPU."""
        parts = self._run(lambda x: self.ensemble(x).cpu(), chunks)
        points, scalings = zip(*parts, strict=True)
        scaling = scalings[0] and Scaling(*map(torch.cat, zip(*scalings, strict=True)))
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

    def _run(self, function: Callable[[Tensor], Tensor], chunks: Chunks) -> Chunks:
        for x, scaling in chunks:
            with torch.inference_mode():
                result = function(x.to(self.ensemble.votes.device))
            yield result, scaling

    def _decode(self, points: Tensor, scaling: Scaling | None) -> Any:
        if scaling is None:
            return self.ensemble.target.decode(points)
        body, ends = self.ensemble.target.decode(points.cpu())
        return SeriesDistribution(body, ends, scaling, self.adjustments["step_correlation"])
