"""Estimate Shapley values by walking from background rows to the row that is explained.

A walk switches the columns one at a time, in a random order, and credits each with the change that
it makes. So the credits always add up to the whole change. Each order is also walked in reverse,
which makes the mean exact unless three or more columns interact (antithetic sampling).

The shap package samples in the same way, but it needs numba, and takes seconds to start.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
# From m mixed rows to the model's values `[m]`. The arguments are the number `[m]` of a row, that
# of a background row, and which cells `[m, C]` come from the row.
MixedValues = Callable[[Indices, Indices, NDArray[np.bool_]], Floats]


def shapley_values(
    mixed_values: MixedValues,
    values: Floats,
    background_values: Floats,
    n_columns: int,
    n_orders: int,
    batch_size: int,
) -> Floats:
    """Return the columns' parts `[n, C]`, which lead from the background's mean to `values`.

    Args:
        mixed_values: Gives the model's values for mixtures of the rows and the background rows.
        values: `[n]`, the model's values for the rows.
        background_values: `[B]`, those for the background rows, by which the orders are shared out.
        n_columns: C.
        n_orders: About how many orders to try, and at least B. Every row gets the same ones, so
            that its parts do not depend on the other rows.
        batch_size: The most mixed rows to ask for at once.
    """
    starts, ranks = _walks(background_values, n_columns, n_orders)
    weights = 1 / np.bincount(starts)[starts]  # Every background row counts the same.
    block_size = max(batch_size // ranks.size, 1)
    parts = np.empty((len(values), n_columns))
    for first in range(0, len(values), block_size):
        block = slice(first, first + block_size)
        # The model's value for each row and walk, after each number of switches.
        path = np.empty((len(values[block]), len(starts), n_columns + 1))
        path[..., -1] = values[block, None]
        places = np.indices(path[..., :-1].shape).reshape(3, -1)
        for start in range(0, places.shape[1], batch_size):
            row, walk, step = places[:, start : start + batch_size]
            is_switched = ranks[walk] < step[:, None]
            path[row, walk, step] = mixed_values(first + row, starts[walk], is_switched)
        credits = np.take_along_axis(np.diff(path), ranks[None], axis=2)
        parts[block] = np.average(credits, axis=1, weights=weights)
    return parts


def _walks(background_values: Floats, n_columns: int, n_orders: int) -> tuple[Indices, Indices]:
    """Return each walk's background row `[W]`, and each column's place `[W, C]` in its order.

    Where effects multiply, walks from an extreme row vary the most. So such a row gets more.
    """
    distances = np.abs(background_values - np.median(background_values))
    needs = distances + (distances.mean() or 1)
    counts = np.maximum(np.round(n_orders * needs / needs.sum()), 1).astype(np.intp)
    starts = np.arange(len(counts)).repeat(counts)
    ranks = np.random.default_rng(0).random((len(starts), n_columns)).argsort()
    return np.tile(starts, 2), np.vstack([ranks, n_columns - 1 - ranks])
