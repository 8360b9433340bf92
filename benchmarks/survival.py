"""Censored durations: public data against survival models, and a known law. Prints Markdown."""

import argparse
import warnings

import numpy as np
import pandas as pd
from ngboost import NGBSurvival
from ngboost.distns import LogNormal
from report import logged, print_table
from scipy.stats import gmean
from sklearn.model_selection import StratifiedKFold, train_test_split
from sksurv import datasets
from sksurv.ensemble import RandomSurvivalForest
from sksurv.metrics import integrated_brier_score
from sksurv.util import Surv

import gmbtorch as gmb

SETS, TUNING_SETS = ["whas500", "gbsg2", "flchain"], ["veterans_lung_cancer", "aids"]
N_FOLDS, MANY_ROWS = 5, 2500


def load(name):
    """Return the features, the durations, and which of those are censored."""
    X, outcome = getattr(datasets, f"load_{name}")()
    ended, days = (outcome[field] for field in outcome.dtype.names)
    X = X.drop(columns="chapter", errors="ignore")  # In flchain, this is the cause of death.
    return X, days.clip(min=0.5), ~ended  # A log-normal model needs positive durations.


def as_numbers(train, test):
    """One-hot encode the categories, and fill each gap with the training median."""
    both = pd.get_dummies(pd.concat([train, test]), dtype=float)
    both = both.fillna(both[: len(train)].median()).to_numpy()
    return both[: len(train)], both[len(train) :]


def ours(X, days, censored, new, times):
    model = gmb.GeoMedRegressor(random_state=0).fit(X, days, censored=censored)
    return 1 - model.predict_dist(new).cdf(times[:, None]).numpy().T


def ngboost(X, days, censored, new, times):
    X, new = as_numbers(X, new)
    fit, stop = train_test_split(np.arange(len(X)), test_size=0.2, random_state=0)
    model = NGBSurvival(LogNormal, n_estimators=2000, verbose=False, random_state=0)
    validation = X[stop], days[stop], ~censored[stop]
    model.fit(X[fit], days[fit], ~censored[fit], *validation, early_stopping_rounds=50)
    law = model.pred_dist(new, max_iter=model.best_val_loss_itr + 1).dist
    return law.sf(times[:, None]).T


def forest(X, days, censored, new, times):
    X, new = as_numbers(X, new)
    model = RandomSurvivalForest(200, min_samples_leaf=15, random_state=0)
    model.fit(X, Surv.from_arrays(~censored, days))
    curves = model.predict_survival_function(new, return_array=True)
    return np.pad(curves, [(0, 0), (1, 0)], constant_values=1)[
        :, model.unique_times_.searchsorted(times, side="right")
    ]


MODELS = {"ours": ours, "NGBoost": ngboost, "forest": forest}


def brier_scores(X, days, censored, models=MODELS):
    """Return each model's integrated Brier score over five folds, or one fold of a large set."""
    folds = list(StratifiedKFold(N_FOLDS, shuffle=True, random_state=0).split(X, censored))
    outcome, scores = Surv.from_arrays(~censored, days), []
    for train, test in folds[:1] if len(X) > MANY_ROWS else folds:
        times = np.linspace(*np.quantile(days[test], [0.05, 0.9]), 100, endpoint=False)
        rows = X.iloc[train], days[train], censored[train], X.iloc[test]
        scores.append(
            {
                name: integrated_brier_score(outcome, outcome[test], model(*rows, times), times)
                for name, model in models.items()
            }
        )
    return pd.DataFrame(scores).mean()


def public_sets(names):
    scores = []
    for name in names:
        X, days, censored = load(name)
        scores.append(brier_scores(X, days, censored))
        about = {"set": name, "rows": len(X), "censored": f"{censored.mean():.0%}"}
        yield about | scores[-1].map("{:.4f}".format).to_dict()
    yield {"set": "geometric mean"} | pd.DataFrame(scores).apply(gmean).map(
        "{:.4f}".format
    ).to_dict()


def weibull_law(n, seed):
    """Return features, Weibull durations, their medians, and when each stops being watched."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, size=(n, 5))
    scale = 100 * np.exp(0.7 * X[:, 0] + 0.5 * X[:, 1] ** 2)
    ends = rng.exponential(205 * np.exp(0.4 * X[:, 2]))
    return X, scale * rng.weibull(2, n), scale * np.log(2) ** 0.5, ends


def known_law(seeds, n=10_000):
    """Compare the forecast medians of new rows with the true ones."""
    for seed in seeds:
        (X, days, _, ends), (new, truth, medians, _) = (
            weibull_law(n, seed),
            weibull_law(n, seed + 50),
        )
        censored = days >= ends
        model = gmb.GeoMedRegressor(random_state=0).fit(X, days.clip(max=ends), censored=censored)
        lower, median, upper = model.predict_quantiles(new, [0.05, 0.5, 0.95]).T
        yield {
            "seed": seed,
            "censored": f"{censored.mean():.0%}",
            "median's bias": f"{np.mean(median / medians - 1):+.1%}",
            "its mean error": f"{np.mean(np.abs(median / medians - 1)):.1%}",
            "90% coverage": f"{np.mean((lower <= truth) & (truth <= upper)):.1%}",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["public", "law"])
    parser.add_argument("--tuning", action="store_true", help="other sets, and other seeds")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = {
        "public": public_sets(TUNING_SETS if options.tuning else SETS),
        "law": known_law([100] if options.tuning else range(3)),
    }
    for name in options.only:
        print_table(name, [logged(record) for record in jobs[name]])
