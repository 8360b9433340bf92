"""Whether the mean adds up: on claims, young products and short series. Prints Markdown."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from report import logged, print_table
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_poisson_deviance, mean_tweedie_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import gmbtorch as gmb

POWER = 1.5
TRAINING_POLICIES = 20_000
LIGHTGBM = {"learning_rate": 0.02, "num_leaves": 8, "min_child_samples": 200, "verbose": -1}


def tweedie_glm(X, y, weights, power=POWER, alpha=0.1):
    columns = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="category")),
        remainder=StandardScaler(),
    )
    model = make_pipeline(columns, TweedieRegressor(power=power, alpha=alpha, max_iter=1000))
    return model.fit(X, y, tweedieregressor__sample_weight=weights)


def tweedie_lightgbm(X, y, weights):
    import lightgbm

    fit, stop = slice(len(y) // 5, None), slice(len(y) // 5)
    model = lightgbm.LGBMRegressor(
        objective="tweedie", tweedie_variance_power=POWER, n_estimators=2000, n_jobs=1, **LIGHTGBM
    )
    return model.fit(
        X[fit],
        y[fit],
        sample_weight=weights[fit],
        eval_set=[(X[stop], y[stop])],
        eval_sample_weight=[weights[stop]],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )


def poisson_lightgbm(X, counts, years):
    """Return a function that gives yearly rates. The offset starts at the overall rate."""
    import lightgbm

    fit, stop = slice(len(X) // 5, None), slice(len(X) // 5)
    overall = counts.sum() / years.sum()
    offsets = np.log(overall * years)
    model = lightgbm.LGBMRegressor(objective="poisson", n_estimators=5000, n_jobs=1, **LIGHTGBM)
    model.fit(
        X[fit],
        counts[fit],
        init_score=offsets[fit],
        eval_set=[(X[stop], counts[stop])],
        eval_init_score=[offsets[stop]],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return lambda new: overall * model.predict(new)


def policies(data):
    """Return the whole table, and the columns that a price may depend on."""
    table = pd.read_csv(data / "business/motor_claims.csv.gz")
    X = table.drop(columns=["amount", "claims", "exposure", "postcode"])
    return table, X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))


def frequency(data, seeds):
    """Forecast the number of claims: from four fifths of the policies, and then from samples."""
    table, X = policies(data)
    counts, years = table.claims.to_numpy(), table.exposure.to_numpy()
    splits = [(seeds[0], len(X) - len(X) // 5), *((seed, TRAINING_POLICIES) for seed in seeds)]
    for seed, n_train in splits:
        order = np.random.default_rng(seed).permutation(len(X))
        test, train = np.split(order, [len(X) - n_train])
        old, new = X.iloc[train], X.iloc[test]
        model = gmb.GeoMedRegressor(random_state=0).fit(old, counts[train], exposure=years[train])
        glm = tweedie_glm(old, (counts / years)[train], years[train], power=1, alpha=1e-4)
        means = {
            "ours": model.predict(new, exposure=years[test]),
            "GLM": glm.predict(new) * years[test],
            "LightGBM": poisson_lightgbm(old, counts[train], years[train])(new) * years[test],
        }
        halved = model.predict(new[:5000], exposure=years[test][:5000] / 2) / means["ours"][:5000]
        yield (
            {"policies": n_train, "sample": seed}
            | {name: f"{mean_poisson_deviance(counts[test], m):.5f}" for name, m in means.items()}
            | {"worst error of halving": f"{np.abs(2 * halved - 1).max():.0e}"}
        )


def claims(data, seeds):
    """Forecast the cost of a year. Train on a sample of the policies, and test on the others."""
    table, X = policies(data)
    y, weights = (table.amount / table.exposure).to_numpy(), table.exposure.to_numpy()
    for seed in seeds:
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [TRAINING_POLICIES])
        rows = X.iloc[train], y[train], weights[train]
        amounts, new = table.amount.iloc[train], X.iloc[test]
        ours = gmb.GeoMedRegressor(random_state=0).fit(rows[0], amounts, exposure=weights[train])
        prices = {
            "ours": ours.predict(new, exposure=1),
            "GLM": tweedie_glm(*rows).predict(new),
            "LightGBM": tweedie_lightgbm(*rows).predict(new),
        }
        total = ours.predict(rows[0], exposure=weights[train]).sum() / amounts.sum()
        deviances = {
            name: mean_tweedie_deviance(y[test], price, sample_weight=weights[test], power=POWER)
            for name, price in prices.items()
        }
        yield {"sample": seed, "our total": f"{total:.3f}"} | {
            name: f"{deviance:.2f}" for name, deviance in deviances.items()
        }


def young_products(data, tuning):
    """Forecast eight weeks of each product from only its last few weeks."""
    frame = pd.read_csv(data / "business/orange_juice.csv.gz", parse_dates=["ds"])
    weeks = np.sort(frame.ds.unique())[: -16 if tuning else None]
    history, truth = frame[frame.ds < weeks[-8]], frame[frame.ds.isin(weeks[-8:])]
    trained = gmb.GeoMedForecaster(horizon=8, random_state=0).fit(history)
    for length in (4, 16):
        young = history[history.ds >= weeks[-8 - length]]
        own = gmb.GeoMedForecaster(horizon=8, absent="missing", random_state=0).fit(young)
        record = {"weeks": length}
        for name, model in {"trained on all weeks": trained, "trained on these": own}.items():
            rows = truth.merge(model.predict(young), on=["unique_id", "ds"])
            record[name] = _bias(rows["mean"], rows.y)
        averages = rows.unique_id.map(young.groupby("unique_id").y.mean())
        yield record | {"plain average": _bias(averages, rows.y)}


def yearly(data, tuning):
    """Forecast the last six years of each series."""
    frame = pd.read_csv(data / "competitions/m3_yearly.csv.gz", parse_dates=["ds"])
    ages = frame.groupby("unique_id").cumcount(ascending=False) - 3 * tuning
    history, truth = frame[ages >= 6], frame[ages.between(0, 5)]
    model = gmb.GeoMedForecaster(horizon=6, random_state=0).fit(history)
    rows = truth.merge(model.predict(history), on=["unique_id", "ds"])
    naive = rows.unique_id.map(history.groupby("unique_id").y.last())
    for name, forecast in {"ours": rows["mean"], "naive": naive}.items():
        rmse = np.sqrt(np.mean((forecast - rows.y) ** 2))
        yield {"forecast": name, "bias": _bias(forecast, rows.y), "RMSE": f"{rmse:.0f}"}


def _bias(forecast, y):
    return f"{forecast.sum() / y.sum() - 1:+.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with business and competitions in it")
    parser.add_argument("--only", nargs="+", default=["frequency", "claims", "young", "yearly"])
    parser.add_argument("--tuning", action="store_true", help="other samples, and earlier windows")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(100, 103) if options.tuning else range(5)
    jobs = {
        "frequency": frequency(options.data, seeds),
        "claims": claims(options.data, seeds),
        "young": young_products(options.data, options.tuning),
        "yearly": yearly(options.data, options.tuning),
    }
    for name in options.only:
        print_table(name, [logged(record) for record in jobs[name]])
