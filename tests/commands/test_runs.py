"""A run's folder: its report, resuming, more rounds, and custom code."""

import base64
import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from gmbtorch.recipes import digits_cnn
from support import Tiny, run

import gmbtorch as gmb
from gmbtorch import evaluate, predict, train

TRAIN = "--data line.csv --target y --preset fast --n_rounds 3 --steps_per_round 20"
STOP = """--callbacks [{"class_path":"support.Interrupt","init_args":{"in_round":%d}}]"""


pytestmark = pytest.mark.usefixtures("in_a_folder_with_line_csv")


def model_bytes(folder):
    return Path(folder, "model.safetensors").read_bytes()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_the_report_is_self_contained_and_a_users_text_stays_text():
    name, value = "<b>$\\x$&日本", "<script>alert(1)</script>"
    table = pd.read_csv("line.csv").assign(note=[value, "<i>"] * 100).rename(columns={"a": name})
    table.to_csv("line.csv", index=False)
    run(train, f"{TRAIN} --out run")
    run(evaluate, "--model run --data line.csv --report again.html")
    for page in map(Page, ["run/report.html", "again.html"]):
        assert not page.tags & {"script", "b", "i", "link"}
        assert {name, value, "Scores", "Actual against predicted", "Hardest rows"} <= set(page.text)
        assert len(page.sources) == 6
        images = [
            base64.b64decode(s.removeprefix("data:image/svg+xml;base64,")) for s in page.sources
        ]
        for importance_or_dependence in images[-3:-1]:
            assert name in ElementTree.fromstring(importance_or_dependence).itertext()


def test_the_same_command_resumes_to_the_same_model(capsys):
    run(train, f"{TRAIN} --out whole")
    with pytest.raises(SystemExit):
        run(train, f"{TRAIN} --out run {STOP % 3}")
    run(train, f"{TRAIN} --out run {STOP % 1}")
    assert "Resuming after round 2" in capsys.readouterr().out
    assert model_bytes("run") == model_bytes("whole")


@pytest.mark.parametrize("failing_write", [2, 4, 6, 9])
def test_a_full_disk_stops_the_run_with_its_cause_and_loses_no_round(monkeypatch, failing_write):
    run(train, f"{TRAIN} --out whole")
    writes = iter(range(1, 100))

    def fsync(_):
        if next(writes) >= failing_write:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space left"):  # noqa: PT012
        patch.setattr(os, "fsync", fsync)
        run(train, f"{TRAIN} --out run")
    # The first writes are of the model that is only scored.
    run(train, f"{TRAIN} --out run {STOP % 1 if failing_write > 4 else ''}")
    assert model_bytes("run") == model_bytes("whole")
    assert {path.name for path in Path("run").iterdir()} == {
        path.name for path in Path("whole").iterdir()
    }


def test_a_diverging_learner_is_an_error_that_leaves_the_last_model():
    run(train, f"{TRAIN} --out run")
    before = model_bytes("run")
    with pytest.raises(SystemExit, match="lower learning_rate"):
        run(train, f"{TRAIN} --out run --overwrite --learning_rate 1e30")
    assert model_bytes("run") == before


def test_changed_data_start_anew_and_say_so(capsys):
    with pytest.raises(SystemExit):
        run(train, f"{TRAIN} --out run {STOP % 3}")
    pd.read_csv("line.csv")[1:].to_csv("line.csv", index=False)
    run(train, f"{TRAIN} --out run")
    run(train, f"{TRAIN} --out whole")
    assert "is of other data or options" in capsys.readouterr().err
    assert model_bytes("run") == model_bytes("whole")


def test_more_rounds_extend_a_run_whose_config_then_repeats_it():
    run(train, f"{TRAIN} --out run")
    with pytest.raises(SystemExit, match="but alpha differs"):
        run(train, f"{TRAIN} --out run --more_rounds 2 --alpha 0.8")
    run(train, f"{TRAIN} --out run --more_rounds 2")
    run(train, "--config run/config.yaml --out again")
    extended, again, rows = gmb.load("run"), gmb.load("again"), pd.read_csv("line.csv")
    assert len(extended.ensemble_.members) == 5
    np.testing.assert_array_equal(extended.predict(rows), again.predict(rows))


def test_a_learner_and_a_logger_are_named_by_their_class_paths():
    logger = json.dumps(
        {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "logs"}}
    )
    options = f"--learner support.Tiny --learner_args.width 5 --logger {logger.replace(' ', '')}"
    run(train, f"{TRAIN} --out run {options}")
    assert pd.read_csv(next(Path("logs").rglob("metrics.csv")))["boost/epsilon"].count() == 3
    with pytest.raises(SystemExit, match="--learner"):
        run(predict, "--model run --data line.csv --out forecast.csv")
    run(predict, "--model run --data line.csv --out forecast.csv --learner support.Tiny")
    model = gmb.load("run", learner=Tiny)
    assert model.ensemble_.members[0].learner[0].out_features == 5
    np.testing.assert_allclose(
        pd.read_csv("forecast.csv")["mean"], model.predict(pd.read_csv("line.csv"))
    )
    with pytest.raises(SystemExit, match=r"cannot import support\.Huge"):
        run(train, f"{TRAIN} --out other --learner support.Huge")


def test_the_cnn_recipe_learns_the_digits(capsys):
    digits_cnn.main("run", n_rounds=2, steps_per_round=40)
    assert float(re.search(r"Test accuracy: (\S+)", capsys.readouterr().out)[1]) > 0.9
