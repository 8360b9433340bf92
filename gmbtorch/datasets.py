"""Example tables that need no download. Each function returns a pandas frame."""

import numpy as np
import pandas as pd
from sklearn import datasets

_QUEUE_STATES = 32


def diabetes() -> pd.DataFrame:
    """442 patients' measurements, and the disease's `progression` a year later.

    From Efron, Hastie, Johnstone and Tibshirani (2004), "Least Angle Regression", as bundled
    with scikit-learn.
    """
    return datasets.load_diabetes(as_frame=True, scaled=False).frame.rename(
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


def cancer() -> pd.DataFrame:
    """569 breast masses and their diagnosis, `target` (UCI; Wolberg, Street and Mangasarian)."""
    return datasets.load_breast_cancer(as_frame=True).frame


def wine() -> pd.DataFrame:
    """178 wines' chemistry and their cultivar, `target` (UCI; Forina and others)."""
    return datasets.load_wine(as_frame=True).frame


def digits() -> pd.DataFrame:
    """1,797 handwritten digits as 64 pixels, and their `target` (UCI; Alpaydin and Kaynak)."""
    return datasets.load_digits(as_frame=True).frame


def forest(n_rows: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """Random blends of two `digits`, model-labelled `p_0`..`p_9` by a forest of 300 trees."""
    from sklearn.ensemble import ExtraTreesClassifier

    images, labels = datasets.load_digits(return_X_y=True)
    teacher = ExtraTreesClassifier(300, random_state=seed).fit(images, labels)
    rng = np.random.default_rng(seed)
    first, second = rng.choice(images, (2, n_rows))
    blends = first + rng.uniform(0, 0.5, (n_rows, 1)) * (second - first)
    probabilities = pd.DataFrame(teacher.predict_proba(blends)).add_prefix("p_")
    return pd.DataFrame(blends).add_prefix("pixel_").join(probabilities)


def shops(n_shops: int = 30, n_days: int = 730, seed: int = 0) -> pd.DataFrame:
    """Simulated daily `sales`: Poisson, with a drifting level, a weekly pattern and promotions."""
    rng = np.random.default_rng(seed)
    days = pd.date_range("2023-01-01", periods=n_days)
    in_mall, promotion = rng.random((n_shops, 1)) < 0.5, rng.random((n_shops, n_days)) < 0.1
    level = rng.normal(3.5, 0.8, (n_shops, 1)) + rng.normal(0, 0.02, promotion.shape).cumsum(1)
    weekend = np.where(in_mall, 0.5, -0.4) * (days.day_of_week >= 5)
    return pd.DataFrame(
        {
            "shop": np.repeat([f"shop {number + 1}" for number in range(n_shops)], n_days),
            "day": np.tile(days, n_shops),
            "format": np.where(in_mall, "mall", "street").repeat(n_days),
            "promotion": promotion.ravel().astype(int),
            "sales": rng.poisson(np.exp(level + weekend + 0.6 * promotion)).ravel(),
        }
    )
