import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import run, waves

import gmbtorch as gmb
from gmbtorch import evaluate, predict, train

BRIEFLY = "--preset fast --n_rounds 2 --steps_per_round 30 --batch_size 32"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_predict_and_evaluate_agree_with_python():
    frame = waves(3, 120, season=24, freq="h", tz="Asia/Kolkata")
    frame["unique_id"] = frame.unique_id.str.replace("s", "00")
    frame.to_csv("load.csv", index=False)
    run(train, f"--data load.csv --horizon 6 --out run {BRIEFLY}")
    run(predict, "--model run --data load.csv --out forecast.csv --horizon 4 --plot fan.png")
    run(evaluate, "--model run --data load.csv --json scores.json")

    model, forecast = gmb.load("run"), pd.read_csv("forecast.csv", dtype={"unique_id": str})
    expected = model.predict(frame, [0.05, 0.5, 0.95]).groupby("unique_id").head(4)
    expected = expected.astype({"ds": str}).reset_index(drop=True)
    pd.testing.assert_frame_equal(forecast, expected, check_dtype=False)
    assert Path("fan.png").read_bytes().startswith(b"\x89PNG")
    scores, backtest = json.loads(Path("scores.json").read_text()), model.backtest(frame, 4)
    assert scores["rows"] == 3 * 24
    np.testing.assert_allclose(pd.DataFrame(scores["scores"]), backtest.scores)
    np.testing.assert_allclose(pd.read_csv("run/scores.csv", index_col=0), backtest.scores)

    run(train, "--config run/config.yaml --out again")
    assert (
        Path("again/model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()
    )


def test_future_covariates_come_from_a_second_file(sales):
    frame, model = sales
    model.save("run")
    history, future = frame.groupby("unique_id").head(243), frame.groupby("unique_id").tail(7)
    history.to_csv("history.csv", index=False)
    future[["unique_id", "ds", "promotion"]].to_csv("future.csv", index=False)
    run(predict, "--model run --data history.csv --future future.csv --out forecast.csv")
    expected = model.predict(history, future=future)["mean"]
    np.testing.assert_allclose(pd.read_csv("forecast.csv")["mean"], expected)
    with pytest.raises(SystemExit, match="would overwrite an input"):
        run(predict, "--model run --data history.csv --future future.csv --out future.csv")


def test_a_report_bears_with_absent_rows_around_the_last_cutoff():
    frame = waves(2, 60).assign(price=lambda t: t.index % 5).drop([55, 56, 57, 116])
    frame.to_csv("gaps.csv", index=False)
    run(train, f"--data gaps.csv --horizon 3 --future_covariates price --out run {BRIEFLY}")
    assert "Permutation importance" in Path("run/report.html").read_text("utf-8")


def test_the_model_remembers_a_number_that_marks_a_missing_target():
    frame = waves(2, 60)
    frame.loc[55::9, "y"] = np.nan
    frame.fillna(-200).to_csv("marked.csv", index=False)
    run(
        train,
        f"--data marked.csv --horizon 3 --read.missing -200 --n_windows 0 --out run {BRIEFLY}",
    )
    run(predict, "--model run --data marked.csv --out forecast.csv")
    np.testing.assert_allclose(
        pd.read_csv("forecast.csv")["mean"], gmb.load("run").predict(frame)["mean"]
    )
    run(evaluate, "--model run --data marked.csv --n_windows 2 --json scores.json")
    known = frame[frame.ds >= frame.ds.unique()[-6]].y.count()
    assert json.loads(Path("scores.json").read_text())["rows"] == known


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--horizon 3 --time_column day", "no column 'day'.*--time_column"),
        ("--kind series", "need a --horizon"),
        ("--target y --freq D", "freq is for series"),
        ("--horizon 3 --id_column shop", "set id_column"),
        ("--horizon 3 --n_windows 99", "lower n_windows"),
    ],
)
def test_an_error_names_its_cause(arguments, cause):
    waves(2, 60).to_csv("load.csv", index=False)
    with pytest.raises(SystemExit, match=cause):
        run(train, f"--data load.csv {arguments} --out run")


@pytest.fixture
def plans(sales):
    """The model, and a history and its future covariates, each also in a file."""
    frame, model = sales
    model.save("run")
    history, future = frame.groupby("unique_id").head(243), frame.groupby("unique_id").tail(7)
    history.to_csv("history.csv", index=False)
    future[["unique_id", "ds", "promotion"]].to_csv("future.csv", index=False)
    return model, history, future[["unique_id", "ds", "promotion"]]


def predicted(options):
    run(predict, f"--model run --data history.csv --future future.csv --out out.csv {options}")
    return pd.read_csv("out.csv")


@pytest.mark.parametrize(
    ("options", "by", "over_horizon"),
    [
        ("--by format", ["format"], False),
        ("--by", [], False),
        ("--over_horizon", ["unique_id"], True),
        ("--by format --over_horizon", ["format"], True),
    ],
)
def test_totals_agree_with_python(plans, options, by, over_horizon):
    model, history, future = plans
    expected = model.predict_totals(history, by, [0.9], future, over_horizon=over_horizon)
    found = predicted(f"{options} --quantiles 0.9")
    assert list(found) == list(expected)
    np.testing.assert_allclose(found[["mean", "q0.9"]], expected[["mean", "q0.9"]], rtol=1e-5)


def test_totals_of_fewer_steps_are_the_first_ones(plans):
    first_two = predicted("--by format").groupby("format").head(2).reset_index(drop=True)
    pd.testing.assert_frame_equal(predicted("--by format --horizon 2"), first_two)
    with pytest.raises(SystemExit, match="adds up all 7 steps"):
        predicted("--over_horizon --horizon 2")


def test_quantiles_are_conformalized_on_the_rows_after_training(plans):
    _, history, future = plans
    expected = gmb.load("run").conformalize(history).predict(history, [0.95], future)["q0.95"]
    np.testing.assert_allclose(predicted("--conformalize")["q0.95"], expected)
    assert not np.allclose(predicted("")["q0.95"], expected)


def test_a_backtest_is_scored_at_the_users_levels_by_level_and_by_series(sales):
    frame, model = sales
    model.save("run")
    (frame := frame.assign(worth=1 + frame.promotion)).to_csv("sales.csv", index=False)
    outputs = "--json scores.json --by_series series.csv --report report.html"
    options = "--n_windows 2 --quantiles 0.5 0.95 --by format --weight worth"
    run(evaluate, f"--model run --data sales.csv {options} {outputs}")
    backtest = model.backtest(frame, 2, quantiles=[0.5, 0.95], sample_weight="worth")
    found = json.loads(Path("scores.json").read_text())
    np.testing.assert_allclose(pd.DataFrame(found["scores"]), backtest.scores)
    assert found["service"]["q0.95"] == pytest.approx(backtest.service.loc[0.95].to_dict())
    by_level = {level: scores["WQL"] for level, scores in found["by_level"].items()}
    assert by_level == pytest.approx(backtest.by_level(["format"])["model", "WQL"].to_dict())
    by_series = pd.read_csv("series.csv", index_col="unique_id")
    np.testing.assert_allclose(by_series["bias"], backtest.by_series["model", "bias"])
    report = Path("report.html").read_text("utf-8")
    assert all(f"<h2>{name}</h2>" in report for name in ("Service", "By level", "By series"))


@pytest.mark.parametrize("by", ["[]", "half"])
def test_a_recipe_names_the_levels_and_the_hierarchy(by, capsys):
    waves(4, 40).assign(half=lambda t: t.unique_id < "s2").to_csv("load.csv", index=False)
    Path("recipe.yaml").write_text(f"{{horizon: 3, quantiles: 0.95, by: {by}}}")
    run(train, f"--config recipe.yaml --data load.csv --out run {BRIEFLY} --n_rounds 1")
    assert "By level" in capsys.readouterr().out
    assert "service level q0.95" in pd.read_csv("run/scores.csv").score.tolist()


def test_a_new_item_in_the_future_file_is_forecast_and_counts_in_its_total(plans):
    model, history, future = plans
    new = future[future.unique_id == "shop 1"].assign(unique_id="007", format="mall")
    (future := pd.concat([future, new])).to_csv("future.csv", index=False)
    found = predicted("--plot fan.png")
    np.testing.assert_allclose(found["mean"], model.predict(history, future=future)["mean"])
    assert (found.unique_id == "007").sum() == 7
    total = predicted("--by format --over_horizon")["mean"].sum()
    assert total == pytest.approx(found["mean"].sum())
