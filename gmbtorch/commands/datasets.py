"""Tables that need no download, for recipes: `builtin:diabetes` and `builtin:queue`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

_QUEUE_STATES = 32


def diabetes() -> pd.DataFrame:
    """442 patients' measurements, and the disease's `progression` a year later.

    From Efron, Hastie, Johnstone and Tibshirani (2004), "Least Angle Regression", as bundled
    with scikit-learn.
    """
    from sklearn.datasets import load_diabetes

    return load_diabetes(as_frame=True, scaled=False).frame.rename(
        columns={"target": "progression"}
    )


def queue(n_rows: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """Random M/M/c/K queues with impatience, and the exact law `p_0`..`p_31` of their length."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "arrival_rate": rng.uniform(0.2, 12, n_rows),
            "service_rate": rng.uniform(0.3, 3, n_rows),
            "servers": rng.integers(1, 9, n_rows),
            "abandonment_rate": 10 ** rng.uniform(-3, 0, n_rows),
            "capacity": rng.integers(10, _QUEUE_STATES, n_rows),
        }
    )
    arrival, service, servers, abandonment, capacity = table.to_numpy().T[..., None]
    length = np.arange(1, _QUEUE_STATES)
    busy = np.minimum(length, servers)
    departure = busy * service + (length - busy) * abandonment
    # A birth-death chain: each state's mass is the last one's times arrivals over departures.
    masses = np.cumprod((length <= capacity) * arrival / departure, axis=1)
    masses = np.column_stack([np.ones(n_rows), masses])
    return table.join(pd.DataFrame(masses / masses.sum(axis=1, keepdims=True)).add_prefix("p_"))


DATASETS: dict[str, Callable[[], pd.DataFrame]] = {
    "builtin:diabetes": diabetes,
    "builtin:queue": queue,
}
