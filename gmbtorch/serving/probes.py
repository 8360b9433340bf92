"""Made-up rows, on which an exported table model is traced and then checked."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gmbtorch.data.table.categories import CategoryEncoder
from gmbtorch.data.table.features import DateEncoder, TableEncoder
from gmbtorch.serving.columns import MISSING_DATE

_ROWS_OF_EACH_SORT = 16
_NEAR, _FAR = 0.5, 3.0  # In a column's deviations. Few dates lie further out than 1.6.
_UNSEEN_LEVEL = "a level that was never seen"


def probe_rows(encoder: TableEncoder) -> tuple[pd.DataFrame, dict[str, NDArray[Any]]]:
    """Return a table, and the same rows as the inputs of an exported model.

    A third of the rows are usual, a third have gaps and new levels, and a third are far out.
    """
    rng = np.random.default_rng(0)
    sorts = np.repeat(["usual", "gaps", "far"], _ROWS_OF_EACH_SORT)
    table: dict[str, Any] = {}
    inputs: dict[str, NDArray[Any]] = {}
    for name, column in encoder.columns.items():
        is_gap = (sorts == "gaps") & (rng.random(len(sorts)) < 0.5)
        if isinstance(column, CategoryEncoder):
            levels = rng.choice(np.array(column.known_levels or [""], dtype=object), len(sorts))
            table[name] = inputs[name] = np.where(is_gap, _UNSEEN_LEVEL, levels)
            continue
        scale = column.trend if isinstance(column, DateEncoder) else column
        deviations = rng.uniform(-1, 1, len(sorts)) * np.where(sorts == "far", _FAR, _NEAR)
        values = scale.centre + scale.scale * deviations
        if isinstance(column, DateEncoder):
            inputs[name] = np.where(is_gap, MISSING_DATE, values.astype(np.int64))
            table[name] = pd.DatetimeIndex(inputs[name].view("datetime64[s]"), tz="UTC")
        else:
            table[name] = inputs[name] = np.where(is_gap, np.nan, values)
    return pd.DataFrame(table), inputs
