"""The names that --data takes in place of a file, such as builtin:diabetes."""

from collections.abc import Callable

import pandas as pd

from gmbtorch.datasets import cancer, diabetes, digits, forest, queue, shops, wine

DATASETS: dict[str, Callable[[], pd.DataFrame]] = {
    f"builtin:{table.__name__}": table
    for table in (cancer, diabetes, digits, forest, queue, shops, wine)
}
