"""Example datasets that need no download. Each function returns a pandas DataFrame."""

import numpy as np
import pandas as pd
from sklearn import datasets

_QUEUE_STATES = 32  # A queue holds 0 to 31 customers.


def diabetes() -> pd.DataFrame:
    """Return measurements of 442 diabetes patients, and the disease's `progression` a year later.

    The data come from Efron, Hastie, Johnstone and Tibshirani (2004), "Least Angle Regression", as
    bundled with scikit-learn.
    """
    return datasets.load_diabetes(as_frame=True, scaled=False).frame.rename(
        columns={"target": "progression"}
    )


def queue(n_rows: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """Return random queueing systems, and the exact distribution of each queue's length.

    Each row holds the parameters of an M/M/c/K queue in which waiting customers may give up. The
    columns `p_0` to `p_31` hold the stationary distribution of the number of customers present.

    Args:
        n_rows: The number of queues.
        seed: The random seed.
    """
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
    # In a birth-death chain, p[k] = p[k - 1] * arrival rate / departure rate at length k.
    masses = np.cumprod((length <= capacity) * arrival / departure, axis=1)
    masses = np.column_stack([np.ones(n_rows), masses])
    return table.join(pd.DataFrame(masses / masses.sum(axis=1, keepdims=True)).add_prefix("p_"))


def cancer() -> pd.DataFrame:
    """Return measurements of 569 breast masses, with the diagnosis in `target`.

    The data come from Wolberg, Street and Mangasarian, through the UCI repository.
    """
    return datasets.load_breast_cancer(as_frame=True).frame


def wine() -> pd.DataFrame:
    """Return chemical measurements of 178 wines, with the cultivar in `target`.

    The data come from Forina and others, through the UCI repository.
    """
    return datasets.load_wine(as_frame=True).frame


def digits() -> pd.DataFrame:
    """Return 1,797 handwritten digits as 64 pixel columns, with the digit in `target`.

    The data come from Alpaydin and Kaynak, through the UCI repository.
    """
    return datasets.load_digits(as_frame=True).frame


def forest(n_rows: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """Return random blends of two `digits` images, with soft labels for distillation.

    The columns `p_0` to `p_9` are model-labelled: they hold the class probabilities from an
    extra-trees forest of 300 trees.

    Args:
        n_rows: The number of blended images.
        seed: The random seed.
    """
    from sklearn.ensemble import ExtraTreesClassifier

    images, labels = datasets.load_digits(return_X_y=True)
    teacher = ExtraTreesClassifier(300, random_state=seed).fit(images, labels)
    rng = np.random.default_rng(seed)
    first, second = rng.choice(images, (2, n_rows))
    blends = first + rng.uniform(0, 0.5, (n_rows, 1)) * (second - first)
    probabilities = pd.DataFrame(teacher.predict_proba(blends)).add_prefix("p_")
    return pd.DataFrame(blends).add_prefix("pixel_").join(probabilities)


def shops(n_shops: int = 30, n_days: int = 730, seed: int = 0) -> pd.DataFrame:
    """Return simulated daily `sales`, with one row for each shop and day.

    Sales are Poisson counts with a drifting level, a weekly pattern and promotions.

    Args:
        n_shops: The number of shops, each of which is one time series.
        n_days: The length of each series.
        seed: The random seed.
    """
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
