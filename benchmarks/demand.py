"""Weekly orange juice sales: accuracy, service level, totals and new items. Prints Markdown."""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from report import logged, print_table

import gmbtorch as gmb

HORIZON, N_WINDOWS, SERVICE_LEVEL = 8, 3, 0.95
DECILES = [tenths / 10 for tenths in range(1, 10)]
LEVELS = [*DECILES, SERVICE_LEVEL]
KEYS, STATIC, PLANS = ["unique_id", "ds"], ["store", "brand"], ["price", "deal", "feat"]
N_LAGS, N_FOLDS = 8, 5
LIGHTGBM = {"n_estimators": 200, "learning_rate": 0.07, "n_jobs": 1, "verbose": -1}


def read(data, windows_dropped):
    """Every week of every series. An absent week has no sales, and the plans of the week before."""
    frame = pd.read_csv(data / "business/orange_juice.csv.gz", parse_dates=["ds"])
    weeks = pd.date_range(frame.ds.min(), frame.ds.max(), freq="7D")
    weeks = weeks[: len(weeks) - windows_dropped * HORIZON]
    index = pd.MultiIndex.from_product([frame.unique_id.unique(), weeks], names=KEYS)
    frame = frame.set_index(KEYS).reindex(index)
    frame[STATIC + PLANS] = frame.groupby("unique_id")[STATIC + PLANS].ffill()
    return frame.dropna(subset=STATIC).reset_index(), weeks[-N_WINDOWS * HORIZON :: HORIZON]


def fit(frame, starts, settings):
    roles = {"static_covariates": STATIC, "future_covariates": PLANS}
    model = gmb.GeoMedForecaster(horizon=HORIZON, **roles | {"random_state": 0} | settings)
    return model.fit(frame[frame.ds < starts[0]])


def forecast(model, frame, starts, withheld=()):
    """Forecast each window from the weeks before it, of all but the `withheld` series."""
    known, plans = frame[~frame.unique_id.isin(withheld)], frame.drop(columns="y")
    return pd.concat(model.predict(known[known.ds < start], LEVELS, plans) for start in starts)


def lightgbm_rows(frame, ahead):
    """The features of each week, as they were known this many weeks `ahead` of it."""
    logs = frame.assign(y=np.log1p(frame.y), price=np.log(frame.price))
    known = logs.groupby("unique_id")[["y", *PLANS]].shift(ahead).groupby(frame.unique_id)

    def mean(column, weeks):
        return known[column].transform(lambda values: values.rolling(weeks, 1).mean())

    level = mean("y", 26)
    features = {f"lag {lag}": known.y.shift(lag) - level for lag in range(N_LAGS)}
    features |= {f"mean of {weeks}": mean("y", weeks) - level for weeks in (4, 13, 52)}
    for name in PLANS:
        features[f"{name} against usual"] = logs[name] - mean(name, 26)
        features[f"{name} a week before"] = logs[name] - logs.groupby("unique_id")[name].shift()
    features |= {"level": level, "ahead": ahead, "week": frame.ds.dt.isocalendar().week.astype(int)}
    rows = frame.assign(**features, target=logs.y - level, **frame[STATIC].astype("category"))
    return rows[level.notna()]


def lightgbm(frame, starts):
    """A model for each quantile of the log sales over their recent mean, for all steps ahead."""
    import lightgbm

    rows = pd.concat(lightgbm_rows(frame, ahead) for ahead in range(1, HORIZON + 1))
    origins = rows.ds - pd.to_timedelta(7 * (rows.ahead - 1), "D")
    train, test = rows[rows.ds < starts[0]].dropna(subset="y"), rows[origins.isin(starts)]
    features, quantiles = rows.columns.drop([*KEYS, "y", "target"]), {}
    for level in LEVELS:
        model = lightgbm.LGBMRegressor(objective="quantile", alpha=level, **LIGHTGBM)
        model.fit(train[features], train.target)
        quantiles[f"q{level}"] = np.expm1(model.predict(test[features]) + test.level)
    return test[KEYS].assign(**dict(zip(quantiles, np.sort([*quantiles.values()], 0), strict=True)))


def scores(forecasts, frame):
    rows = frame.dropna(subset="y").merge(forecasts, on=KEYS)
    errors = rows.y.to_numpy()[:, None] - rows[[f"q{level}" for level in DECILES]].to_numpy()
    pinball = np.maximum(errors * DECILES, errors * (np.array(DECILES) - 1))
    return {
        "values": len(rows),
        "WQL": 2 * pinball.mean() / rows.y.mean(),
        "80% coverage": rows.y.between(rows["q0.1"], rows["q0.9"]).mean(),
        "95% quantile met": (rows.y <= rows[f"q{SERVICE_LEVEL}"]).mean(),
        "bias": rows["mean"].sum() / rows.y.sum() - 1 if "mean" in rows else np.nan,
    }


def accuracy(model, frame, starts):
    yield {"forecast": "ours"} | scores(forecast(model, frame, starts), frame)
    yield {"forecast": "LightGBM"} | scores(lightgbm(frame, starts), frame)


def brand_totals(model, frame, starts):
    """Score the totals of the weeks and brands for which every store's sales are known."""
    actual = frame.groupby(["brand", "ds"]).y.sum(min_count=frame.store.nunique()).dropna()
    weekly = pd.concat(
        model.predict_totals(frame[frame.ds < start], "brand", [0.05, 0.95], frame)
        for start in starts
    ).join(actual, on=["brand", "ds"], how="inner")
    covered = weekly.y.between(weekly["q0.05"], weekly["q0.95"])
    yield {"totals": "brand and week", "values": len(weekly), "90% coverage": covered.mean()}


def new_items(model, frame, starts, settings, n_folds):
    """Withhold a fifth of the series from both the fit and the history, each fifth in turn."""
    with_history = forecast(model, frame, starts)
    ids = np.random.default_rng(0).permutation(frame.unique_id.unique())
    for fold, withheld in enumerate(np.array_split(ids, N_FOLDS)[:n_folds], 1):
        is_new = frame.unique_id.isin(withheld)
        as_new = forecast(fit(frame[~is_new], starts, settings), frame, starts, withheld)
        found, usual = (scores(rows, frame[is_new]) for rows in (as_new, with_history))
        yield {"fifth": fold} | found | {"WQL over that with history": found["WQL"] / usual["WQL"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the folder business in it")
    parser.add_argument("--only", nargs="+", default=["accuracy", "totals", "new"])
    parser.add_argument("--settings", type=json.loads, default={}, help="options, as JSON")
    parser.add_argument("--fifths", type=int, default=N_FOLDS, help="how many to withhold in turn")
    parser.add_argument("--tuning", action="store_true", help="score the three windows before")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "left out")
    frame, starts = read(options.data, N_WINDOWS * options.tuning)
    model = fit(frame, starts, options.settings)
    jobs = {
        "accuracy": accuracy(model, frame, starts),
        "totals": brand_totals(model, frame, starts),
        "new": new_items(model, frame, starts, options.settings, options.fifths),
    }
    for name in options.only:
        print_table(name, [logged(record) for record in jobs[name]])
