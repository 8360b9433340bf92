"""NGBoost and CatBoost on outcomes. Each fit returns a function from rows to their 99 quantiles."""

import numpy as np
import pandas as pd
from protocol import LEVELS
from scipy.interpolate import make_interp_spline
from scipy.stats import norm


def fit_ngboost(X, y):
    from ngboost import NGBRegressor

    encode, cut = _one_hot(X), len(X) // 10
    x = encode(X)
    model = NGBRegressor(n_estimators=2000, learning_rate=0.03, verbose=False, random_state=0)
    model.fit(x[cut:], y[cut:], X_val=x[:cut], Y_val=y[:cut], early_stopping_rounds=50)
    return lambda X: (
        model.pred_dist(encode(X), max_iter=model.best_val_loss_itr).dist.ppf(LEVELS[:, None]).T
    )


def fit_catboost(X, y):
    from catboost import CatBoostRegressor

    encode, cut, levels = _one_hot(X), len(X) // 10, np.arange(1, 20) / 20
    x, z = encode(X), (y - y.mean()) / y.std()
    model = CatBoostRegressor(
        loss_function=f"MultiQuantile:alpha={','.join(map(str, levels))}",
        learning_rate=0.1,
        iterations=1500 if len(X) < 12_000 else 1000,
        verbose=False,
        allow_writing_files=False,
    ).fit(x[cut:], z[cut:], eval_set=(x[:cut], z[:cut]), early_stopping_rounds=50)

    def quantiles(X):
        known = np.sort(model.predict(encode(X)), axis=1) * y.std() + y.mean()
        return make_interp_spline(norm.ppf(levels), known, k=1, axis=1)(norm.ppf(LEVELS))

    return quantiles


def _one_hot(train):
    columns = pd.get_dummies(train).columns
    return lambda X: pd.get_dummies(X).reindex(columns=columns, fill_value=0).to_numpy(float)


PEERS = {"ngboost": fit_ngboost, "catboost": fit_catboost}
