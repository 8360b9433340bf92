"""What the hyperparameter search may ask of the data, and what it gets back."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from gmbtorch.estimators.options import EstimatorOptions


class Trial(NamedTuple):
    """How a pilot did on the tuning rows, which it never saw.

    Attributes:
        scores: `[n]`, weighted. Lower is better.
        unexplained: Its mean squared divergence, divided by that of predicting the rows' mean.
            For outcomes it is the square of that ratio for the CRPS.
    """

    options: EstimatorOptions
    scores: Tensor
    unexplained: float

    @property
    def score(self) -> float:
        return float(self.scores.mean())

    def beats(self, other: "Trial", margin: float = 0.5) -> bool:
        """Return whether this trial scores better by at least `margin` standard errors."""
        gains = other.scores - self.scores
        standard_error = gains.std(correction=0).nan_to_num() / len(gains) ** 0.5
        return bool(gains.mean() > margin * standard_error)


class Pilots(Protocol):
    """What the search may ask of the data. A pilot takes a third of its options' steps."""

    def run(self, candidates: Sequence[EstimatorOptions]) -> Iterator[Trial]: ...

    def related_features(self) -> list[int]: ...

    def unexplained_by_line(self) -> float: ...
