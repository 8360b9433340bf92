"""Decide whether two values are the same level, that is, the same category, series id or label.

The same value is often written in different ways. One blank cell makes pandas turn 3 into 3.0, and
a second export may write " oslo" for "Oslo". Levels are therefore compared by value, ignoring type,
case and spacing. Leading zeros may be part of a code, so "007" and "7" can be two levels. If only
one of the two is a known level, the other matches it.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# A type conversion can append ".0" to an integer or "00:00:00" to a date.
_ADDED_ZEROS = re.compile(r"(-?\d+)\.0+|(\d{4}-\d\d-\d\d)[ t]00:00:00")
_NUMBER = re.compile(r"([-+]?)0*(\d+)(?:(\.\d*[1-9])0*)?")
_TRUTH_VALUES = {"false": "0", "true": "1"}


def level_name(value: Any) -> str:
    """Return the value as text with normalised whitespace, or "" for a missing value."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = "" if pd.isna(value) is True else unicodedata.normalize("NFC", str(value))
    return " ".join(text.split())


def level_names(values: pd.Index) -> list[str]:
    return [level_name(value) for value in _scalars(values)]


def level_key(value: Any) -> str:
    """Return a string that is equal for two values exactly when they are the same level.

    >>> level_key(3) == level_key(" 3.0"), level_key("Oslo") == level_key("OSLO ")
    (True, True)
    """
    name = level_name(value).casefold()
    match = _ADDED_ZEROS.fullmatch(name)
    return (match[1] or match[2]) if match else name


def numeric_key(value: Any) -> str:
    """Return the `level_key` that the value would have after being read as a number.

    For example, "007" gives "7", and "true" gives "1".
    """
    key = level_key(value)
    if match := _NUMBER.fullmatch(key):
        return "".join(match.groups("")).removeprefix("+")
    return _TRUTH_VALUES.get(key, key)


def spellings(name: str) -> set[str]:
    """Return the usual ways to write a level, for a reader that can only look texts up.

    >>> sorted(spellings("new York"))
    ['NEW YORK', 'New York', 'New york', 'new York', 'new york']
    """
    texts = {name, level_key(name), number := numeric_key(name)}
    if number.removeprefix("-").isdecimal():
        texts.add(f"{number}.0")
    texts |= {word for word, digit in _TRUTH_VALUES.items() if digit == number}
    cases = str, str.lower, str.upper, str.title, str.capitalize
    cased = {case(text) for text in texts for case in cases}
    return {unicodedata.normalize(form, text) for text in cased for form in ("NFC", "NFD")}


def factorize_levels(column: pd.Series) -> tuple[NDArray[np.intp], pd.Index]:
    """Number the column's levels in order of appearance, with -1 for a missing or blank value.

    Returns:
        The level number of each row `[n]`, and the most frequent spelling of each level.
    """
    codes, values = pd.factorize(column)
    keys = np.array([level_key(value) or None for value in _scalars(values)], dtype=object)
    levels, _ = pd.factorize(keys)
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    by_count = np.argsort(-counts, kind="stable")
    numbers, firsts = np.unique(levels[by_count], return_index=True)
    return np.append(levels, -1)[codes], values[by_count[firsts[numbers >= 0]]]


class LevelIndex:
    """Looks values up among the `known` levels.

    Values are matched by `level_name` first, then by `level_key`, and last by `numeric_key`, so
    the strictest match wins.
    """

    def __init__(self, known: Sequence[Any] | pd.Index) -> None:
        self._known = known
        self._lookups: dict[str, dict[str, int]] = {}

    def find(self, column: pd.Series | pd.Index) -> NDArray[np.intp]:
        """Return the position `[n]` of each value among the levels, or -1 if none matches."""
        codes, values = pd.factorize(column, use_na_sentinel=False)
        scalars = _scalars(values)
        positions = np.full(len(scalars), -1)
        for key_of in (level_name, level_key, numeric_key):
            if not (unmatched := np.flatnonzero(positions < 0).tolist()):
                break
            if key_of.__name__ not in self._lookups:
                self._lookups[key_of.__name__] = _unique_positions(map(key_of, self._known))
            lookup = self._lookups[key_of.__name__]
            positions[unmatched] = [lookup.get(key_of(scalars[i]), -1) for i in unmatched]
        return positions[codes]


def find_levels(column: pd.Series | pd.Index, known: Sequence[Any] | pd.Index) -> NDArray[np.intp]:
    """Return the position `[n]` of each value among the `known` levels, or -1 if none matches."""
    return LevelIndex(known).find(column)


def _scalars(values: pd.Index) -> Sequence[Any]:
    # Keep NumPy's floats, because `tolist` would turn the float32 0.1 into 0.10000000149.
    array = np.asarray(values)
    return list(array) if array.dtype.kind == "f" else values.tolist()


def _unique_positions(keys: Iterable[str]) -> dict[str, int]:
    """Map each key to its position, leaving out repeated keys because they are ambiguous."""
    listed = list(keys)
    counts = Counter(listed)
    return {key: position for position, key in enumerate(listed) if counts[key] == 1}
