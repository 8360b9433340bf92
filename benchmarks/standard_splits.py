"""RMSE and NLL on the standard UCI splits, beside TabPFN's published ones. Prints Markdown.

The splits are those of Hernandez-Lobato and Adams. Their test rows are read from the file
uci/standard_test_rows.npz, which has an array `[splits, rows]` for each table.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from report import logged, print_table
from scipy.stats import gmean

import gmbtorch as gmb

PEER_SCORES = Path(__file__).with_name("peers.csv")
TABLES = ["concrete", "energy", "kin8nm", "power", "protein"]
LARGE_TABLE, SPLITS_OF_LARGE_TABLE = 2500, 5


def measure(X, y, test_rows, preset):
    is_test = np.isin(np.arange(len(y)), test_rows)
    model = gmb.GeoMedRegressor(preset=preset, random_state=0).fit(X[~is_test], y[~is_test])
    forecast, truth = model.predict_dist(X[is_test]), y[is_test]
    return {
        "RMSE": float(np.sqrt(np.mean((forecast.mean.numpy() - truth) ** 2))),
        "NLL": -float(forecast.log_prob(truth).mean()),
        # On a point mass the log score is of a probability, which is no density.
        "share on point masses": float((forecast.point_mass(truth) > 0).double().mean()),
    }


def measure_table(name, options):
    folder = Path(options.data) / "uci"
    X = pd.read_csv(next(folder.glob(f"{name}.csv*")))
    y, splits = X.pop("y").to_numpy(copy=True), np.load(folder / "standard_test_rows.npz")[name]
    splits = splits[:SPLITS_OF_LARGE_TABLE] if len(y) > LARGE_TABLE else splits
    scores = pd.DataFrame([logged(measure(X, y, rows, options.preset)) for rows in splits])
    return logged({"table": name, "splits": len(splits), **scores.mean()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with the CSV files in the folder uci")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--preset", default="balanced")
    options = parser.parse_args()
    table = pd.DataFrame([measure_table(name, options) for name in options.only])
    tabpfn = pd.read_csv(PEER_SCORES).query("peer == 'tabpfn_v2'")
    tabpfn = tabpfn.pivot(index="dataset", columns="metric", values="value")
    tabpfn = tabpfn.loc["uci/" + table["table"]].reset_index()
    table["RMSE over TabPFN's"] = table["RMSE"] / tabpfn["rmse"]
    table["NLL minus TabPFN's"] = table["NLL"] - tabpfn["nll"]
    print_table("Standard splits", table)
    ratio, difference = gmean(table.iloc[:, -2]), table.iloc[:, -1].mean()
    print(
        f"\nGeometric mean of the RMSE ratios: {ratio:.3f}. Mean NLL difference: {difference:.3f}"
    )
