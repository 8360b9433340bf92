"""Exposure, censoring and weights, from a file to the model and back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from support import run, waves

import gmbtorch as gmb
from gmbtorch import evaluate, predict, train
from gmbtorch.commands.marks import read_flags

BRIEFLY = "--preset fast --n_rounds 1 --steps_per_round 30 --batch_size 32 --out run"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved_scores():
    return pd.DataFrame(json.loads(Path("scores.json").read_text())["scores"])


@pytest.mark.parametrize(
    "cells",
    [
        [True, False],
        [1, 0],
        [1.0, 0.0],
        ["TRUE", "false"],
        [" Yes", "NO "],
        ["Y", "n"],
        ["1", "no"],
    ],
)
def test_flags_are_read_as_people_write_them(cells):
    flags = read_flags(pd.DataFrame({"out": [*cells, None]}), "out", "a.csv")
    np.testing.assert_array_equal(flags, [1, 0, np.nan])


@pytest.mark.parametrize("cell", ["maybe", 2, -1])
def test_any_other_flag_is_named(cell):
    with pytest.raises(ValueError, match=f"'out' holds '{cell}', which is not true or false"):
        read_flags(pd.DataFrame({"out": [1, cell]}), "out", "a.csv")


def test_an_exposure_goes_from_train_to_predict_and_evaluate():
    rng = np.random.default_rng(0)
    X, years = pd.DataFrame({"risk": rng.normal(size=300)}), rng.uniform(0.1, 2, 300)
    claims = pd.Series(rng.poisson(years * np.exp(X.risk)), name="claims")
    X.assign(years=years, claims=claims).to_csv("policies.csv", index=False)
    run(train, f"--data policies.csv --target claims --exposure years {BRIEFLY}")
    expected = clone(model := gmb.load("run")).fit(X, claims, exposure=years).predict(X, years)
    run(predict, "--model run --data policies.csv --out forecast.csv")
    np.testing.assert_allclose(pd.read_csv("forecast.csv")["mean"], expected, rtol=1e-4)
    run(evaluate, "--model run --data policies.csv --json scores.json")
    np.testing.assert_allclose(
        saved_scores(), gmb.assess_table(model, X, claims, exposure=years).scores
    )

    X[:3].to_csv("quotes.csv", index=False)
    with pytest.raises(SystemExit, match=r"no column 'years'.*a number such as 1"):
        run(predict, "--model run --data quotes.csv --out forecast.csv")
    run(predict, "--model run --data quotes.csv --exposure 0.5 --explain --out forecast.csv")
    quotes = pd.read_csv("forecast.csv")
    np.testing.assert_allclose(quotes["mean"], model.predict(X[:3], 0.5))
    total = quotes.baseline + quotes.part_risk + quotes.part_exposure
    np.testing.assert_allclose(total, quotes["mean"])


def test_censored_rows_go_from_train_to_evaluate(capsys):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"load": rng.normal(size=300)})
    lives, ends = rng.lognormal(X.load, 0.5), rng.uniform(0, 5, 300)
    days, running = pd.Series(np.minimum(lives, ends), name="days"), lives > ends
    X.assign(days=days, running=np.where(running, "Yes", "No")).to_csv("parts.csv", index=False)
    run(train, f"--data parts.csv --target days --censored running {BRIEFLY}")
    assert f"{running.sum()} rows are censored" in capsys.readouterr().out
    expected = clone(model := gmb.load("run")).fit(X, days, censored=running).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-3)
    for option, flags in ([], running), (["--censored", ""], False):
        run(evaluate, ["--model=run", "--data=parts.csv", "--json=scores.json", *option])
        scores = gmb.assess_table(model, X, days, censored=flags).scores
        np.testing.assert_allclose(saved_scores(), scores, rtol=1e-6)


def test_series_take_weights_stockouts_and_holidays_from_a_recipe():
    frame = waves(2, 60).assign(worth=lambda t: 1 + t.index % 3, out=lambda t: t.index % 9 == 4)
    frame.assign(out=np.where(frame.out, "yes", "")).to_csv("sales.csv", index=False)
    Path("recipe.yaml").write_text("{horizon: 3, weight: worth, censored: out, holidays: NO}")
    run(train, f"--config recipe.yaml --data sales.csv {BRIEFLY}")
    run(predict, "--model run --data sales.csv --out forecast.csv")
    model = clone(gmb.load("run")).fit(frame, sample_weight="worth", censored="out")
    assert model.holidays == "NO"  # Norway, which YAML would take for false.
    forecast = pd.read_csv("forecast.csv")["mean"]
    np.testing.assert_allclose(forecast, model.predict(frame)["mean"], rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--target y --exposure years", "no column 'years'"),
        ("--target unique_id --exposure y", "only for GeoMedRegressor"),
        ("--target y --censored unique_id", "'s0', which is not true or false"),
        ("--horizon 3 --exposure y", "--exposure is for tables"),
        ("--horizon 3 --censored out", "no column 'out'"),
    ],
)
def test_an_error_names_its_cause(arguments, cause):
    waves(2, 60).to_csv("sales.csv", index=False)
    with pytest.raises(SystemExit, match=cause):
        run(train, f"--data sales.csv {arguments} {BRIEFLY}")
