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
