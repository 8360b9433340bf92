"""Forecasts of totals: tourism by region and state, and orange juice by brand. Prints Markdown."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from report import logged, print_table
from sklearn.metrics import mean_pinball_loss

import gmbtorch as gmb

DECILES = [tenths / 10 for tenths in range(1, 10)]
QUANTILES = [0.05, *DECILES, 0.95]
TRIP_LEVELS = {
    "item": ["state", "region", "purpose"],
    "region": ["state", "region"],
    "state": ["state"],
    "total": [],
}


def scores(rows):
    """Score a frame that has the truth `y` beside the columns of `predict`."""
    losses = [mean_pinball_loss(rows.y, rows[f"q{level}"], alpha=level) for level in DECILES]
    return {
        "WQL": 2 * np.mean(losses) / rows.y.abs().mean(),
        "90% coverage": rows.y.between(rows["q0.05"], rows["q0.95"]).mean(),
        "bias": rows["mean"].sum() / rows.y.sum() - 1,
    }


def windows(frame, horizon, n_windows):
    """Yield the rows before each of the last windows, and the rows in it."""
    dates = np.sort(frame.ds.unique())[-n_windows * horizon :]
    for window in dates.reshape(n_windows, horizon):
        yield frame[frame.ds < window[0]], frame[frame.ds.isin(window)]


def ets_with_mint(history, truth):
    """Fit AutoETS to every series of the hierarchy, reconcile, and return each level's rows."""
    from hierarchicalforecast.core import HierarchicalReconciliation
    from hierarchicalforecast.methods import MinTrace
    from hierarchicalforecast.utils import aggregate
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    spec = [["country", *columns] for columns in reversed(TRIP_LEVELS.values())]
    frame = pd.concat([history, truth]).drop(columns="unique_id").assign(country="Australia")
    totals, summing, tags = aggregate(frame, spec)
    past, widths = totals[totals.ds < truth.ds.min()], [20, 40, 60, 80, 90]
    ets = StatsForecast([AutoETS(season_length=4)], freq="QS")
    base = ets.forecast(df=past, h=truth.ds.nunique(), level=widths, fitted=True)
    reconciled = HierarchicalReconciliation([MinTrace(method="mint_shrink")]).reconcile(
        Y_hat_df=base, Y_df=ets.forecast_fitted_values(), S_df=summing, tags=tags, level=widths
    )
    name = "AutoETS/MinTrace_method-mint_shrink"
    names = {name: "mean"}
    for width in widths:
        names[f"{name}-lo-{width}"] = f"q{(100 - width) / 200}"
        names[f"{name}-hi-{width}"] = f"q{(100 + width) / 200}"
    rows = reconciled.rename(columns=names).merge(totals, on=["unique_id", "ds"])
    rows["q0.5"] = rows["mean"]
    levels = zip(reversed(TRIP_LEVELS), tags.values(), strict=True)
    return {level: rows[rows.unique_id.isin(ids)] for level, ids in reversed(list(levels))}


def our_levels(model, history, truth, levels, future=None):
    """Return each level's forecasts of one window, beside the true totals."""
    rows = {}
    for level, by in levels.items():
        totals = truth.groupby([*by, "ds"], as_index=False).y.sum()
        rows[level] = model.predict_totals(history, by, QUANTILES, future).merge(totals)
    return rows


def by_level(name, results):
    """Return a record for each level and for their mean, from the results of the windows."""
    table = pd.DataFrame(
        {level: scores(pd.concat(rows[level] for rows in results)) for level in results[0]}
    )
    table["mean"] = table.mean(axis=1)
    for level, found in table.items():
        shown = {"WQL": f"{found.WQL:.4f}", "90% coverage": f"{found['90% coverage']:.1%}"}
        yield logged({"forecast": name, "level": level} | shown | {"bias": f"{found.bias:+.1%}"})


def without_last(frame, n_dates):
    return frame[frame.ds.isin(np.sort(frame.ds.unique())[: -n_dates or None])]


def trips(data, tuning, with_peer):
    """Train once on all before the last four years, and forecast each of them."""
    frame = pd.read_csv(data / "business/domestic_trips.csv.gz", parse_dates=["ds"])
    years = list(windows(without_last(frame, 16 * tuning), horizon=4, n_windows=4))
    options = {"static_covariates": TRIP_LEVELS["item"], "random_state": 0}
    model = gmb.GeoMedForecaster(horizon=4, **options).fit(years[0][0])
    yield from by_level("ours", [our_levels(model, *year, TRIP_LEVELS) for year in years])
    if with_peer:
        yield from by_level("AutoETS with MinT", [ets_with_mint(*year) for year in years])


def juice(data, tuning):
    """Backtest the last three windows of eight weeks. A total leaves out any absent week."""
    frame = pd.read_csv(data / "business/orange_juice.csv.gz", parse_dates=["ds"])
    roles = {
        "static_covariates": ["store", "brand"],
        "future_covariates": ["price", "deal", "feat"],
    }
    model = gmb.GeoMedForecaster(horizon=8, random_state=0, **roles)
    result = model.backtest(without_last(frame, 24 * tuning), n_windows=3, quantiles=QUANTILES)
    levels = {"item": ["unique_id"], "brand": ["brand"], "store": ["store"], "total": []}
    for name, over_horizon in {"each week": False, "eight weeks' sum": True}.items():
        rows = {level: result.totals(by, over_horizon).forecasts for level, by in levels.items()}
        yield from by_level(name, [{level: found.dropna() for level, found in rows.items()}])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with business in it")
    parser.add_argument("--only", nargs="+", default=["trips", "juice"])
    parser.add_argument("--tuning", action="store_true", help="earlier windows")
    parser.add_argument("--no-peer", action="store_true", help="leave out AutoETS with MinT")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = {
        "trips": trips(options.data, options.tuning, not options.no_peer),
        "juice": juice(options.data, options.tuning),
    }
    for name in options.only:
        print_table(name, list(jobs[name]))
