"""Write numbers as people do."""

import math

import numpy as np
import pandas as pd


def readable(value: float, digits: int = 4) -> str:
    """Return the number to this many significant `digits`, or whole, and without an exponent.

    >>> readable(1234567.8), readable(2024.0), readable(0.000123456), readable(-12.5)
    ('1,234,568', '2024', '0.0001235', '-12.5')
    """
    if not math.isfinite(value) or not (value == 0 or 1e-9 < abs(value) < 1e15):
        return f"{value:.{digits}g}"
    if abs(value) >= 10_000:
        return f"{value:,.0f}"
    whole_digits = len(str(int(abs(value))))
    return np.format_float_positional(
        value + 0.0, max(digits, whole_digits), fractional=False, trim="-"
    )


def percent(share: float) -> str:
    """Return a share as a percentage. One that is nearly all is not rounded up to all.

    >>> percent(0.0123), percent(0.456), percent(0.9996), percent(1)
    ('1.2%', '46%', '99.96%', '100%')
    """
    if 0.99 < share < 1:
        return f"{readable(100 - float(f'{100 - 100 * share:.1g}'), 12)}%"
    return f"{readable(100 * share, 2)}%"


def readable_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return a table that has a row for each score as text, with shares as percentages."""
    is_share = scores.index.astype(str).str.contains("coverage|rate|service level|relative bias")
    return scores.map(readable).mask(
        is_share[:, None] & scores.notna(), scores.map("{:.1%}".format)
    )
