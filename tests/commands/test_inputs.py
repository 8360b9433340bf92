"""Files and options as users give them, from one command to the next."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import run, waves

import gmbtorch as gmb
from gmbtorch import evaluate, predict, train

BRIEFLY = "--preset fast --n_rounds 1 --steps_per_round 30 --out run"
TRAIN = f"--data t.csv --target y --test_fraction 0 {BRIEFLY}"
PREDICT = "--model run --data new.csv --out forecast.csv"

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"store": RNG.integers(1, 6, 200), "x": RNG.normal(size=200).round(2)})
TABLE["y"] = (10 * TABLE.store + TABLE.x).round(2)


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)


def assert_forecasts_are_of(rows):
    np.testing.assert_allclose(pd.read_csv("forecast.csv")["mean"], gmb.load("run").predict(rows))


@pytest.mark.parametrize("spelling", ["{}.0", " {} ", "00{}"])
def test_a_level_matches_however_a_file_writes_it(spelling):
    run(train, f"{TRAIN} --categorical store")
    TABLE.assign(store=TABLE.store.map(spelling.format)).to_csv("new.csv", index=False)
    run(predict, PREDICT)
    assert_forecasts_are_of(TABLE)


def test_a_column_that_hardly_matches_is_refused_unless_its_levels_are_meant_to_be_new():
    run(train, f"{TRAIN} --categorical store")
    for stores in ("S" + TABLE.store.astype(str), 100 + TABLE.index):
        TABLE.assign(store=stores).to_csv("new.csv", index=False)
        with pytest.raises(SystemExit, match=r"column 'store' .* only 0 of 200 rows match"):
            run(predict, PREDICT)
    assert not Path("forecast.csv").exists()
    run(predict, f"{PREDICT} --allow_new_levels")
    assert len(pd.read_csv("forecast.csv")) == 200


@pytest.mark.parametrize("labels", [[" >50K", " <=50K"], ["01", "02"], ["1", "2"]])
def test_labels_are_written_as_they_were_read(labels):
    table = TABLE.assign(y=np.where(TABLE.store > 2, *labels))
    table.assign(y=table.y.mask(table.index == 0)).to_csv("t.csv", index=False)
    run(train, f"{TRAIN} --kind labels")
    run(predict, "--model run --data t.csv --out forecast.csv")
    assert (pd.read_csv("forecast.csv", dtype=str).label == table.y).mean() > 0.9


def test_predict_says_which_rows_it_left_out(capsys):
    run(train, TRAIN)
    TABLE.reindex(range(202)).to_csv("new.csv", index=False)
    run(predict, PREDICT)
    assert "left out 2 empty row(s) at the end of new.csv" in capsys.readouterr().err


@pytest.mark.parametrize("index_name", [None, "id"])
def test_the_index_of_a_parquet_file_is_no_feature(index_name):
    frame = TABLE.astype({"store": "category"}).rename_axis(index_name).sample(frac=1)
    frame.to_parquet("t.parquet")
    run(train, TRAIN.replace("t.csv", "t.parquet"))
    kinds = {name: column.kind for name, column in gmb.load("run").encoder_.columns.items()}
    assert kinds == {"store": "category", "x": "number"}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (TABLE.assign(x=TABLE.x.map("{} kg".format)), "column 'x' .* not a number.*unit"),
        (TABLE.assign(y=TABLE.y.mask(TABLE.index < 20, -200)), "--read.missing -200"),
        (pd.concat([TABLE, TABLE[["y"]].sum().to_frame().T]), "last row .* is a total"),
        (pd.concat([TABLE, TABLE.y], axis=1), "still has the target column 'y_1'"),
    ],
    ids=["units", "marker", "total", "repeated target"],
)
def test_what_only_looks_like_data_is_refused(table, cause):
    table.to_csv("t.csv", index=False)
    with pytest.raises(SystemExit, match=cause):
        run(train, TRAIN)


def test_a_header_in_capitals_matches():
    run(train, TRAIN)
    TABLE.rename(columns=str.upper).to_csv("new.csv", index=False)
    run(predict, f"{PREDICT} --keep store")
    assert_forecasts_are_of(TABLE)
    TABLE.assign(Store=1).rename(columns={"store": "STORE"}).to_csv("new.csv", index=False)
    with pytest.raises(SystemExit, match="no column 'store'"):
        run(predict, PREDICT)


def test_a_file_needs_no_header():
    TABLE[["y", "store", "x"]].to_csv("t.csv", index=False, header=False)
    run(train, f"--data t.csv --read.header false --target column1 {BRIEFLY}")
    features = TABLE[["store", "x"]].set_axis(["column2", "column3"], axis=1)
    features.to_csv("new.csv", index=False, header=False)
    for name in ("t.csv", "new.csv"):
        run(predict, f"--model run --data {name} --out forecast.csv")
        assert_forecasts_are_of(features)


def test_a_model_of_unnamed_columns_loses_no_first_row():
    rows = TABLE[["store", "x"]].to_numpy()
    gmb.GeoMedRegressor(preset="fast", steps_per_round=5).fit(rows, TABLE.y).save("run")
    np.savetxt("new.csv", rows, delimiter=",")
    with pytest.raises(SystemExit, match=r"--read\.header false"):
        run(predict, PREDICT)
    run(predict, f"{PREDICT} --read.header false")
    assert_forecasts_are_of(rows)


def test_files_are_read_as_in_training_unless_told_otherwise():
    marked = TABLE.assign(y=TABLE.y.mask(TABLE.index < 20, -200)).rename(columns={"x": "é"})
    marked.to_csv("t.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    run(train, f"{TRAIN} --read.decimal , --read.encoding cp1252 --read.missing -200")
    run(predict, "--model run --data t.csv --out forecast.csv")
    assert_forecasts_are_of(marked)
    run(evaluate, "--model run --data t.csv --json scores.json")
    assert json.loads(Path("scores.json").read_text())["rows"] == 180
    marked.to_csv("new.csv", index=False)
    run(predict, f"{PREDICT} --read.decimal . --read.encoding utf-8")
    assert_forecasts_are_of(marked)


def test_a_time_in_two_columns_and_absent_zeros_go_from_train_to_predict():
    frame = waves(2, 200, season=24, freq="h").assign(y=lambda t: t.y.round().clip(1))[::-1]
    frame = frame[RNG.random(400) < 0.6]
    frame = frame.assign(date=frame.ds.dt.date, hour=frame.ds.dt.hour).drop(columns="ds")
    frame.to_csv("new.csv", index=False)
    arguments = f"--data new.csv --horizon 3 --time_column date hour {BRIEFLY}"
    with pytest.raises(SystemExit, match="absent='zero'"):
        run(train, arguments)
    run(train, f"{arguments} --absent zero")
    run(predict, f"{PREDICT} --plot fan.png")
    forecast = pd.read_csv("forecast.csv")
    np.testing.assert_allclose(forecast["mean"], gmb.load("run").predict(frame)["mean"])
    assert forecast.date_hour.nunique() == 3
    run(train, "--config run/config.yaml --out again")
    assert gmb.load("again").time_column == ["date", "hour"]


@pytest.mark.parametrize("name", ["price", "2024", "no"])
def test_a_recipe_may_name_one_column_without_a_list(name):
    TABLE.rename(columns={"y": name}).to_csv("t.csv", index=False)
    Path("recipe.yaml").write_text(f"data: t.csv\ntarget: {name}\ndrop: x\nlearning_rate: 1e-2\n")
    run(train, f"--config recipe.yaml {BRIEFLY}")
    assert (gmb.load("run").target_names_, gmb.load("run").n_features_in_) == ([name], 1)


@pytest.mark.parametrize("sheet", ["2024", "1"])
def test_a_sheet_is_found_by_a_name_that_is_a_number_or_by_its_place(sheet):
    with pd.ExcelWriter("t.xlsx") as workbook:
        TABLE[["x"]].to_excel(workbook, sheet_name="2023", index=False)
        TABLE.to_excel(workbook, sheet_name="2024", index=False)
    run(train, f"{TRAIN.replace('csv', 'xlsx')} --read.sheet {sheet}")
    assert gmb.load("run").n_features_in_ == 2


@pytest.mark.parametrize("option", ["patience", "monitor"])
def test_the_saved_config_keeps_an_option_that_was_set_to_null(option):
    run(train, f"{TRAIN} --{option} null")
    run(train, "--config run/config.yaml --out again")
    assert getattr(gmb.load("again"), option) is None


def test_output_in_a_narrow_encoding_does_not_end_training(monkeypatch):
    TABLE.rename(columns={"x": "面积"}).to_csv("t.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    run(train, TRAIN)
    assert rb"\u9762\u79ef" in sys.stdout.buffer.getvalue()


def test_too_large_a_size_is_one_line_or_on_request_a_traceback():
    with pytest.raises(SystemExit, match="width must be at most"):
        run(train, f"{TRAIN} --learner_args.width 1000001")
    with pytest.raises(ValueError, match="width must be at most"):
        run(train, f"{TRAIN} --learner_args.width 1000001 --traceback")


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_memory_is_one_line(monkeypatch, allocate):
    monkeypatch.setattr(gmb.GeoMedRegressor, "fit", lambda *_, **__: allocate(2**58))
    with pytest.raises(SystemExit, match="error: out of memory"):
        run(train, TRAIN)
