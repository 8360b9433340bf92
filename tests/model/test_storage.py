import contextlib
import json
import os
import shutil
import subprocess
import sys
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from support import QUICK, Tiny, line
from torch import nn

import gmbtorch as gmb
from gmbtorch.model.storage import MODEL_FILE, read_model


def rewrite(folder, change):
    tensors, document = read_model(folder)
    change(document)
    data = safetensors.torch.save(tensors, {"gmbtorch": json.dumps(document)})
    (folder / "changed.safetensors").write_bytes(data)
    return folder / "changed.safetensors"


def test_a_new_process_predicts_identically_without_lightning(regressor, shop, tmp_path):
    regressor.save(tmp_path)
    shop[0].to_pickle(tmp_path / "X.pkl")
    script = """
import sys, numpy, pandas, gmbtorch
model = gmbtorch.load(".")
numpy.save("q.npy", model.predict_quantiles(pandas.read_pickle("X.pkl"), [0.1, 0.9]))
assert not {"lightning", "pytorch_lightning", "torchmetrics", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = regressor.predict_quantiles(shop[0], [0.1, 0.9])
    np.testing.assert_array_equal(np.load(tmp_path / "q.npy"), expected)


def test_a_model_opens_whole_and_can_be_saved_again(regressor, shop, tmp_path):
    regressor.save(tmp_path / "a")
    gmb.load(tmp_path / "a").save(tmp_path / "b")
    loaded = gmb.load(tmp_path / "b")
    pd.testing.assert_frame_equal(loaded.history_, regressor.history_)
    assert (loaded.stop_reason_, loaded.n_rounds) == (regressor.stop_reason_, 3)
    np.testing.assert_array_equal(loaded.predict(shop[0]), regressor.predict(shop[0]))
    assert [file.name for file in (tmp_path / "b").iterdir()] == [MODEL_FILE]


def test_a_custom_learner_is_passed_by_the_caller(tmp_path):
    X, y = line()
    learner = partial(Tiny, width=7, activation=nn.ReLU)
    model = gmb.GeoMedRegressor(learner=learner, **QUICK).fit(X, y)
    model.save(tmp_path)
    with pytest.raises(ValueError, match="learner=Tiny"):
        gmb.load(tmp_path)
    with pytest.raises(ValueError, match=r"\['activation'\] could not be saved"):
        gmb.load(tmp_path, learner=Tiny)
    loaded = gmb.load(tmp_path, learner=partial(Tiny, activation=nn.ReLU))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.fit(X, y).predict(X), model.predict(X))


def test_a_name_in_the_file_is_never_imported(regressor, tmp_path):
    regressor.save(tmp_path)
    path = rewrite(tmp_path, lambda saved: saved["ensemble"]["learners"][0].update(name="this.s"))
    with pytest.raises(ValueError, match="learner must be one of"):
        gmb.load(path)
    assert "this" not in sys.modules


def test_unreadable_files_are_refused_with_the_cause(regressor, tmp_path):
    with pytest.raises(FileNotFoundError, match="no saved model"):
        gmb.load(tmp_path)
    regressor.save(tmp_path)
    with pytest.raises(ValueError, match="format version 99"):
        gmb.load(rewrite(tmp_path, lambda saved: saved.update(format_version=99)))
    file = tmp_path / MODEL_FILE
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(ValueError, match="damaged"):
        gmb.load(tmp_path)
    file.write_bytes(safetensors.torch.save({"x": torch.ones(1)}))
    with pytest.raises(ValueError, match="not a gmbtorch model"):
        gmb.load(tmp_path)


def test_a_failed_save_leaves_the_last_model(regressor, tmp_path, monkeypatch):
    regressor.ensemble_.save(tmp_path)

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        regressor.save(tmp_path)
    assert isinstance(gmb.load(tmp_path), gmb.BoostedEnsemble)
    assert len(list(tmp_path.iterdir())) == 1


def test_any_flipped_bit_is_refused_or_harmless(tmp_path):
    X, y = line()
    model = gmb.GeoMedRegressor(learner_args={"width": 4}, **QUICK).fit(X, y)
    model.save(tmp_path)
    whole, rng = (tmp_path / MODEL_FILE).read_bytes(), np.random.default_rng(0)
    for position in rng.integers(len(whole), size=300):
        data = bytearray(whole)
        data[position] ^= 1 << rng.integers(8)
        (tmp_path / MODEL_FILE).write_bytes(data)
        with contextlib.suppress(ValueError):
            np.testing.assert_array_equal(gmb.load(tmp_path).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("kind", "keys", "value", "cause"),
    [
        ("outcomes", "ensemble learner arguments width", 900_000, "do not fit learner"),
        ("outcomes", "ensemble learner arguments depth", 10**9, "depth must be at most 256"),
        (
            "outcomes",
            "ensemble learner arguments in_features",
            10**12,
            "in_features must be at most",
        ),
        ("outcomes", "ensemble target arguments n_bumps", 10**10, "n_bumps must be at most"),
        ("outcomes", "ensemble target arguments masses", [1.0], "a number for each of"),
        ("outcomes", "ensemble target kind", "os.system", "damaged"),
        ("outcomes", "estimator columns", None, "damaged"),
        ("labels", "ensemble target arguments n_classes", 10**12, "classes must be at most"),
        ("series", "ensemble target arguments horizon", 10**9, "horizon must be at most"),
        ("series", "estimator windows context", 10**12, "context must be at most"),
    ],
)
def test_what_a_file_declares_is_checked_before_memory_is_taken(tmp_path, kind, keys, value, cause):
    shutil.copy(Path(__file__).parents[1] / f"saved/v1/{kind}.safetensors", tmp_path / MODEL_FILE)
    *parents, last = keys.split()
    path = rewrite(tmp_path, lambda saved: reduce(dict.get, parents, saved).update({last: value}))
    with pytest.raises(ValueError, match=cause):
        gmb.load(path)
