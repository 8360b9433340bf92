"""The cosines between each row's T unit vectors, which are all that a median on the sphere needs.

A table of cosines is their Gram matrix `[n, T, T]`. Where that would be larger than the vectors
`[n, T, d]`, the table is the vectors themselves, and each function multiplies by them twice.
"""

from collections.abc import Iterator

from torch import Tensor
from torch.linalg import vecdot

from gmbtorch.maths.iteration import pick
from gmbtorch.maths.weiszfeld import weighted_sum


def tabulate(vectors: Tensor) -> Tensor:
    """Return the table of the unit `vectors` `[n, T, d]`."""
    return vectors @ vectors.mT if vectors.shape[1] <= vectors.shape[2] else vectors


def with_member(table: Tensor, index: Tensor) -> Tensor:
    """Return each member's cosine `[n, T]` with the member at `index` `[n, 1]`."""
    return _completed(table, pick(table, index))


def with_sum(table: Tensor, weights: Tensor) -> Tensor:
    """Return each member's dot product `[n, T]` with the members' sum under `weights` `[n, T]`."""
    return _completed(table, weighted_sum(table, weights))


def in_parts(table: Tensor) -> Iterator[Tensor]:
    """Yield the Gram matrix as parts `[n, T, k]`, none of which is larger than the table."""
    if _is_gram(table):
        return iter([table])
    return (table @ part.mT for part in table.split(table.shape[2], dim=1))


def sum_of_squares(table: Tensor, weights: Tensor) -> Tensor:
    """Return the sum `[n]` over all pairs of their squared cosine times both their `weights`."""
    if _is_gram(table):
        return vecdot(weights, weighted_sum(table.square(), weights))
    return ((table * weights[..., None]).mT @ table).square().sum((1, 2))


def _is_gram(table: Tensor) -> bool:
    return table.shape[1] == table.shape[2]


def _completed(table: Tensor, product: Tensor) -> Tensor:
    # An exported loop cannot take `table.mT`.
    return product if _is_gram(table) else (product[:, None] @ table.transpose(1, 2))[:, 0]
