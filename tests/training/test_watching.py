"""What a fit shows while it runs: the bar, the history's losses and scores, and the loggers."""

import io
import time

import numpy as np
import pandas as pd
import pytest
import scoringrules
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from support import QUICK, line, run

import gmbtorch as gmb
from gmbtorch import train
from gmbtorch.training import progress
from gmbtorch.training.callback import RoundWatcher

X, Y = line(600)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class AwaitFullBar(RoundWatcher):
    def __init__(self, screen):
        self.screen = screen

    def on_train_end(self, *_):
        deadline = time.monotonic() + 30
        while "100%" not in self.screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)


def show_at_once(screen, monkeypatch):
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_PER_FRAME", 0.01)


@pytest.mark.parametrize("is_notebook", [False, True])
def test_a_long_fit_shows_one_bar_and_erases_it(is_notebook, monkeypatch):
    screen = io.StringIO() if is_notebook else Terminal()
    monkeypatch.setattr("rich.console._is_jupyter", lambda: is_notebook)
    show_at_once(screen, monkeypatch)
    watched = gmb.GeoMedRegressor(**QUICK).fit(X, Y, callbacks=[AwaitFullBar(screen)])
    shown = screen.getvalue()
    assert "100%" in shown
    assert "\n" not in shown
    assert not shown.split("\r")[-2].strip()
    silent = gmb.GeoMedRegressor(**QUICK, verbose=False).fit(X, Y)
    assert screen.getvalue() == shown
    np.testing.assert_array_equal(watched.predict(X), silent.predict(X))


def test_there_is_no_bar_in_a_pipe_or_beside_lightnings_own(monkeypatch):
    show_at_once(pipe := io.StringIO(), monkeypatch)
    gmb.GeoMedRegressor(**QUICK).fit(X, Y)
    show_at_once(terminal := Terminal(), monkeypatch)
    gmb.GeoMedRegressor(**QUICK).fit(X, Y, callbacks=[TQDMProgressBar()])
    assert pipe.getvalue() == terminal.getvalue() == ""


def test_the_out_of_fold_score_is_the_crps_of_the_rows_left_out():
    options = QUICK | {"n_rounds": 1, "calibrate": False}
    model = gmb.GeoMedRegressor(**options).fit(X, 100 * Y)
    fold, levels = model.splits_["fold 1"], (np.arange(999) + 0.5) / 999
    crps = scoringrules.crps_quantile(
        100 * Y[fold], model.predict_quantiles(X[fold], levels), levels
    )
    assert model.history_.out_of_fold_score[0] == pytest.approx(crps.mean(), rel=0.01)


def test_members_for_series_show_their_rehearsals_score(daily):
    assert daily.history_.out_of_fold_score.gt(0).all()
    assert daily.history_.train_loss.is_unique


def test_loggers_get_the_loss_within_rounds_and_the_score_after_each(tmp_path):
    logger = CSVLogger(tmp_path)
    options = QUICK | {"steps_per_round": 100, "holdout": 0.2}
    history = gmb.GeoMedRegressor(**options).fit(X, Y, logger=logger).history_
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    for name in "train_loss", "out_of_fold_score":
        assert logged[f"boost/{name}"].dropna().tolist() == pytest.approx(history[name].tolist())
    assert logged.train_loss.count() == history.train_steps.sum() // 50
    untrained = gmb.GeoMedRegressor(**options | {"steps_per_round": 2}).fit(X, Y).history_
    assert history.train_loss.max() < untrained.train_loss.min()


@pytest.mark.usefixtures("in_a_folder_with_line_csv")
def test_the_commands_line_for_a_round_has_its_score(capsys):
    run(train, "--data line.csv --target y --preset fast --steps_per_round 20 --out run")
    printed = capsys.readouterr().out
    for score in pd.read_csv("run/history.csv").out_of_fold_score:
        assert f"out-of-fold crps {score:#.4g}" in printed
