"""The inputs of a prediction, a chunk at a time."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from gmbtorch.distributions.scaled import Scaling


class Lines(NamedTuple):
    """For each of m rows beyond the training range, a line that leads from it into that range.

    Attributes:
        x: `[m, 1 + knots, features]`: the input that the forecast starts from, and then the
            inputs along the line.
        start: `[m]`, where the first lies. It is at the edge, except that a date keeps its season.
        positions: `[m, knots]`, where the others lie: from 0 at the edge, inwards to -1.
        distances: `[m]`, where the row itself lies, outwards from the edge.
        is_date: `[m]`, whether the line goes through time.
        walks: `[m]`, the deviation by which the level of an outcome may have wandered by then.
    """

    x: Tensor
    start: Tensor
    positions: Tensor
    distances: Tensor
    is_date: Tensor
    walks: Tensor


class Chunk(NamedTuple):
    """Some encoded inputs, and what else their forecasts need.

    Attributes:
        x: `[n, ...]`.
        scaling: For series, each window's anchor and scale.
        unknown: For tables, a mask `[n, features]` of any features whose value is unknown.
        beyond: For tables, the numbers `[m]` of any rows beyond the training range.
        lines: The lines of those rows.
        exposure: For tables, each row's exposure `[n]`, if the model was fitted with one.
    """

    x: Tensor
    scaling: Scaling | None = None
    unknown: Tensor | None = None
    beyond: Tensor | None = None
    lines: Lines | None = None
    exposure: Tensor | None = None


Chunks = Iterable[Chunk]
