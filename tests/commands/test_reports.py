"""Which rows the train command scores, and what its report says about them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import line, run, waves

import gmbtorch as gmb
from gmbtorch import evaluate, train
from gmbtorch.data.splits import split_test_rows
from gmbtorch.data.table.inputs import as_sample
from gmbtorch.evaluation.verdict import judge, outcome_faults

QUICKLY = "--preset fast --n_rounds 2 --steps_per_round 60 --out run"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def policies(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"risk": rng.normal(size=n), "idle": rng.normal(size=n)})
    claimed = rng.random(n) < 1 / (1 + np.exp(2.8 - 1.5 * table.risk))
    return table.assign(years=rng.uniform(0.2, 1, n), claim=claimed * rng.gamma(2, 50_000, n))


def held_out(X, groups=None, split="auto"):
    sample = as_sample(X, X["a"] ** 2, groups=groups)
    return split_test_rows(sample, 0.2, 0, split, keep_each_class=False)[:2]


def test_test_rows_keep_copies_and_groups_together_and_are_the_latest_of_a_dated_table():
    X = pd.DataFrame(line(100)[0], columns=[*"abc"])
    rest, test = held_out(pd.concat([X] * 3))
    assert (len(test.y), set(test.X.index) & set(rest.X.index)) == (60, set())
    rest, test = held_out(X, groups=X.index // 5)
    assert (len(test.y), set(test.X.index // 5) & set(rest.X.index // 5)) == (20, set())

    days = pd.date_range("2024-01-01", periods=50).repeat(2)
    X = X.assign(born=days[::-1] - pd.Timedelta(days=9000), day=days).sample(frac=1, random_state=0)
    assert set(held_out(X)[1].X.index) == set(range(80, 100))
    assert held_out(X, split="random")[1].X.index.min() < 50


def test_the_report_passes_good_forecasts_and_fails_tenfold_claims(capsys):
    policies(3000, 0).to_csv("train.csv", index=False)
    run(train, f"--data train.csv --target claim --weight years {QUICKLY}")
    assert "Certificate" not in capsys.readouterr().out + Path("run/report.html").read_text()
    model, new = gmb.load("run"), policies(3000, 1)
    assert list(model.feature_names_in_) == ["risk", "idle"]

    results = {}
    for factor in (1, 10):
        new.assign(claim=factor * new.claim).to_csv("new.csv", index=False)
        run(evaluate, "--model run --data new.csv --json scores.json --report report.html")
        results[factor] = json.loads(Path("scores.json").read_text())
    assert results[1]["verdict"]["is_good"]
    assert not results[10]["verdict"]["is_good"]
    page = Path("report.html").read_text()
    assert page.index("do not hold") < page.index("The mean is too low") < page.index("Scores")
    assert "above the 0.99 quantile" in page
    assert "e+0" not in page.split("<img")[0]

    errors, scores = model.predict(new) - new.claim, results[1]["scores"]["model"]
    assert scores["bias"] == pytest.approx(np.average(errors, weights=new.years))
    assert scores["RMSE"] == pytest.approx(np.average(errors**2, weights=new.years) ** 0.5)
    drawn = gmb.plots.calibration(model, new, 10 * new.claim).axes[0].lines[0]
    found = dict(zip(*drawn.get_data(), strict=True))
    assert found[0.5] == pytest.approx(0.5, abs=0.04)  # Ties at zero are spread out.
    assert found[0.99] < 0.92

    rises = gmb.inspection.permutation_importance(model, new, new.claim)
    z = rises / pd.Series(rises.attrs["standard_errors"])
    assert abs(z["idle"]) < 3 < z["risk"]


@pytest.mark.parametrize("n", [30, 500, 50_000])
def test_right_forecasts_are_seldom_faulted(n):
    rng = np.random.default_rng(n)

    def outcomes():
        pit = rng.random(n)
        columns = {"y": -np.log1p(-pit), "mean": 1.0, "variance": 1.0, "pit": pit}
        return pd.DataFrame(columns | {"weight": rng.uniform(0.2, 1, n)})

    assert sum(bool(outcome_faults(outcomes())) for _ in range(100)) <= 3


@pytest.mark.parametrize(("gain", "words"), [(0.5, "beats"), (0, "not clearly"), (-0.5, "worse")])
def test_the_verdict_says_how_the_model_compares(gain, words):
    ours = np.random.default_rng(0).gamma(2, size=400)
    theirs = ours[::-1]
    losses = pd.DataFrame({"model": ours, "baseline": theirs + gain, "weight": 1.0})
    verdict = judge(losses, "CRPS", "the baseline", [])
    assert words in verdict.headline
    assert verdict.is_good == (gain > 0)


def test_groups_are_no_feature_and_bad_weights_are_named(capsys):
    table = policies(300, 0).assign(family=np.arange(300) // 3)
    table.to_csv("train.csv", index=False)
    run(train, f"--data train.csv --target claim --groups family {QUICKLY}")
    assert "60 rows of groups chosen at random" in capsys.readouterr().out
    assert "family" not in gmb.load("run").feature_names_in_
    table.assign(years=table.years.mask(table.index == 4)).to_csv("train.csv", index=False)
    with pytest.raises(SystemExit, match=r"weights in 'years'.* row 4"):
        run(train, f"--data train.csv --target claim --weight years {QUICKLY} --overwrite")


@pytest.mark.parametrize(
    ("length", "options", "printed"),
    [(20, "", "14 held-out rows"), (8, "", "too short"), (20, "--n_windows 0", "is 0")],
)
def test_a_run_prints_scores_or_why_it_cannot(length, options, printed, capsys):
    waves(2, length).to_csv("short.csv", index=False)
    run(train, f"--data short.csv --horizon 7 {options} {QUICKLY}")
    assert printed in " ".join(capsys.readouterr().out.split())
    assert printed in Path("run/report.html").read_text()
