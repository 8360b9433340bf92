"""The inputs of an exported table model: what `TableEncoder.read` does with pandas, in ONNX."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from onnx import TensorProto

from gmbtorch.data.table.categories import CategoryEncoder
from gmbtorch.data.table.features import DateEncoder, TableEncoder
from gmbtorch.data.table.levels import spellings
from gmbtorch.serving.graph import ML_DOMAIN, Graph, Value

DTYPES = {"number": np.dtype(np.float64), "category": np.dtype(object), "date": np.dtype(np.int64)}
EXPOSURE = "exposure"
MISSING_DATE = np.iinfo(np.int64).min  # As NumPy stores NaT.
_MAX_SECONDS = 1e11  # The year 5138. In milliseconds, any date since 1974 is beyond it.
_CLOCK_YEARS = "1900", "2100"


def read_columns(graph: Graph, encoder: TableEncoder) -> tuple[Value, list[Value]]:
    """Declare an input `[n]` for each column. Return the two results of `TableEncoder.read`."""
    numbers, positions = [], []
    for name, column in encoder.columns.items():
        if not name:
            raise ValueError("cannot export a column whose name is empty: ONNX inputs need names")
        cells = graph.input(name, DTYPES[column.kind])
        if isinstance(column, CategoryEncoder):
            positions.append(_locate(graph, cells, column))
            cells = graph.op("Expand", np.nan, graph.op("Shape", cells))
        elif isinstance(column, DateEncoder):
            cells = _seconds(graph, cells, name, column.zone)
        numbers.append(graph.op("Unsqueeze", cells, [1]))
    matrix = graph.op("Concat", *numbers, axis=1)
    is_infinite = graph.op("IsInf", matrix)
    return graph.require_none(is_infinite, "numbers must be finite or NaN", matrix), positions


def read_exposure(graph: Graph) -> Value:
    """Declare the input "exposure" `[n]`, and return it checked."""
    cells = graph.input(EXPOSURE, DTYPES["number"])
    is_valid = graph.op(
        "And", graph.op("GreaterOrEqual", cells, 0.0), graph.op("Less", cells, np.inf)
    )
    return graph.require_none(
        graph.op("Not", is_valid), "exposure must be finite and not negative", cells
    )


def _locate(graph: Graph, cells: Value, encoder: CategoryEncoder) -> Value:
    """Return what `encoder.locate` does, by a table of its answers for the usual spellings."""
    texts = sorted({"", *(text for level in encoder.known_levels for text in spellings(level))})
    answers = np.vstack([encoder.locate(pd.Series(texts, dtype=object)), [-1, -1]])
    numbering = {"values_int64s": range(len(texts)), "default_int64": -1, "domain": ML_DOMAIN}

    def without_extra_spaces(cells: Value) -> Value:
        # One word more than any level has, so that a longer text matches none.
        n_words = 1 + max(len(text.split()) for text in texts)
        keys = [text + " " * (n_words - max(len(text.split()), 1)) for text in texts]
        words = _first_words(graph, cells, n_words)
        return graph.op("LabelEncoder", words, keys_strings=keys, **numbering)

    found = graph.op("LabelEncoder", cells, keys_strings=texts, **numbering)
    found = graph.replace_rows(found, graph.op("Less", found, 0), without_extra_spaces, cells)
    return graph.op("Gather", answers, found)


def _first_words(graph: Graph, cells: Value, n_words: int) -> Value:
    """Return the first `n_words` of each text `[n]`, joined by spaces. A lacking word is empty."""
    words, _ = graph.op_with_results(2, "StringSplit", cells)
    shape = graph.op("Concat", graph.op("Shape", cells), [n_words], axis=0)
    padded = graph.op("Concat", words, graph.op("Expand", np.array("", object), shape), axis=1)

    def joined(text: Value, word: Value) -> Value:
        return graph.op("StringConcat", graph.op("StringConcat", text, np.array(" ", object)), word)

    return reduce(joined, [graph.op("Gather", padded, place, axis=1) for place in range(n_words)])


def _seconds(graph: Graph, cells: Value, name: str, zone: str | None) -> Value:
    """Return what `DateEncoder.seconds` does, from Unix times."""
    seconds = graph.op("Cast", cells, to=TensorProto.DOUBLE)
    seconds = graph.op("Where", graph.op("Equal", cells, MISSING_DATE), np.nan, seconds)
    is_too_large = graph.op("Greater", graph.op("Abs", seconds), _MAX_SECONDS)
    seconds = graph.require_none(is_too_large, f"{name} must be in seconds since 1970", seconds)
    if zone is None:
        return seconds
    changes, offsets = _clock_changes(zone)
    has_passed = graph.op("GreaterOrEqual", graph.op("Unsqueeze", cells, [1]), changes)
    has_passed = graph.op("Cast", has_passed, to=TensorProto.INT64)
    latest = graph.op("Sub", graph.op("ReduceSum", has_passed, [1], keepdims=0), 1)
    return graph.op("Add", seconds, graph.op("Gather", offsets.astype(np.float64), latest))


def _clock_changes(zone: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the Unix times `[k]` from which each of the zone's offsets from UTC `[k]` holds."""

    def offsets(times: Any) -> NDArray[np.int64]:
        instants = pd.DatetimeIndex(times.astype("datetime64[s]"), tz="UTC")
        return instants.tz_convert(zone).tz_localize(None).to_numpy().astype(np.int64) - times

    days = np.arange(*_CLOCK_YEARS, dtype="datetime64[D]").astype("datetime64[s]").astype(np.int64)
    changed = np.flatnonzero(np.diff(offsets(days)))
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        has_changed = offsets(middle) != offsets(before)
        before, after = np.where(has_changed, before, middle), np.where(has_changed, middle, after)
    return np.append(MISSING_DATE, after), offsets(np.append(days[0], after))
