import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK, forecaster, line, waves

import gmbtorch as gmb
from gmbtorch.datasets import shops


@pytest.fixture(autouse=True, scope="session")
def _cpu_by_default():
    """Hide any GPU from accelerator="auto", also in new processes. Most tests compare CPU bits."""
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.init()  # This process keeps its devices, whatever the variable says later.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setattr(torch.cuda, "is_available", lambda: False)
        yield has_gpu


@pytest.fixture(autouse=True)
def _gpu_on_request(request, monkeypatch, _cpu_by_default):
    """Show the GPU to the tests that have "cuda" among their parameters."""
    parameters = getattr(getattr(request.node, "callspec", None), "params", {})
    if parameters.get("device") == "cuda":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: _cpu_by_default)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def in_a_folder_with_line_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = line()
    pd.DataFrame(X, columns=[*"abc"]).assign(y=y).to_csv("line.csv", index=False)


@pytest.fixture(scope="session")
def shop():
    """A table with every kind of column, and an outcome that depends on each."""
    rng = np.random.default_rng(0)
    n = 600
    X = pd.DataFrame(
        {
            "price": rng.normal(5e6, 1e5, n),
            "city": rng.choice(["Oslo", "Lima", "Pune"], n),
            "open": rng.random(n) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, n), "D"),
        }
    )
    y = (X.price - 5e6) / 1e5 + 2 * (X.city == "Lima") + X.open + (X.day.dt.day_of_week >= 5)
    X.loc[::20, "price"] = np.nan
    return X, y + rng.normal(0, 0.3, n)


@pytest.fixture(scope="session")
def regressor(shop):
    X, y = shop
    return gmb.GeoMedRegressor(**QUICK | {"steps_per_round": 150}).fit(X[:450], y[:450])


@pytest.fixture(scope="session")
def daily():
    """A forecaster of a week, fitted on `waves()`."""
    return forecaster(steps_per_round=100).fit(waves())


@pytest.fixture(scope="session")
def sales():
    """Shops with every kind of covariate, and a forecaster fitted on all but their last 28 days."""
    frame = shops(8, 250).rename(columns={"shop": "unique_id", "day": "ds", "sales": "y"})
    frame["visits"] = frame.y * 3.5
    roles = {"static_covariates": ["format"], "past_covariates": ["visits"]}
    model = forecaster(future_covariates=["promotion"], steps_per_round=150, **roles)
    return frame, model.fit(frame.groupby("unique_id").head(222))
