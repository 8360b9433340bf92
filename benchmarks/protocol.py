"""The public tables, their splits and their scores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import gmbtorch as gmb

LEVELS = np.arange(1, 100) / 100
# By folder: the targets' names, their estimator and their score.
KINDS = {
    "uci": (r"y", gmb.GeoMedRegressor, "crps"),
    "ldl": (r"p_\d+", gmb.GeoMedSimplexRegressor, "kl"),
    "classify": (r"label", gmb.GeoMedClassifier, "log_loss"),
    "multi": (r"y_\d+", gmb.GeoMedVectorRegressor, "l2"),
}


@dataclass
class Split:
    name: str
    kind: str
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray

    @property
    def metric(self):
        return KINDS[self.kind][2]

    def estimator(self, **options):
        return KINDS[self.kind][1](**{"random_state": 0} | options)

    def forecast(self, model, points):
        """What `scores` takes, from points of the model's geometry."""
        target = model.ensemble_.target
        if self.kind == "uci":
            return target.distribution(points).quantiles(LEVELS).numpy()
        return (target.decode(points) if self.kind == "multi" else points.double()).numpy()

    def scores(self, forecast):
        """From the test rows' 99 quantiles, shares, class probabilities or vectors."""
        y = self.y_test
        if self.kind == "uci":
            errors = y[:, None] - forecast
            return {
                "score": 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(),
                "90% coverage": np.mean((errors[:, 4] >= 0) & (errors[:, 94] <= 0)),
            }
        if self.kind == "multi":
            return {"score": np.linalg.norm((y - forecast) / self.y.std(0), axis=1).mean()}
        if self.kind == "classify":
            y = y[:, None] == np.unique(self.y)
        return {"score": np.mean((y * np.log(np.where(y > 0, y, 1) / forecast)).sum(1))}


def add_arguments(parser):
    parser.add_argument("data", help=f"a folder with CSV files in the folders {', '.join(KINDS)}")
    parser.add_argument("--only", nargs="+", default=[""], help="tables' or folders' names")
    parser.add_argument(
        "--tuning", action="store_true", help="drop the test rows, and split the others again"
    )


def splits(options):
    """Each table's splits: three below 2,500 rows, else one."""
    for kind, (pattern, _, _) in KINDS.items():
        for path in sorted(Path(options.data).glob(f"{kind}/*.csv*")):
            name = f"{kind}/{path.name.split('.')[0]}"
            if not any(part in name for part in options.only):
                continue
            table = pd.read_csv(path)
            targets = table.columns[table.columns.str.fullmatch(pattern)]
            X, y = table.drop(columns=targets), table[targets].squeeze(axis=1).to_numpy()
            for seed in range(3 if len(table) < 2500 else 1):
                test, train = _cut(np.arange(len(table)), seed)
                if options.tuning:
                    test, train = _cut(train, seed)
                yield Split(name, kind, X.iloc[train], y[train], X.iloc[test], y[test])


def _cut(rows, seed):
    return np.split(np.random.default_rng(seed).permutation(rows), [int(0.2 * len(rows))])
