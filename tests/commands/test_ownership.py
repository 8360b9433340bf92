"""The commands write only their own files, and those whole."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from lightning import Callback
from support import run

import gmbtorch as gmb
from gmbtorch import evaluate, predict, train
from gmbtorch.evaluation import report

OPTIONS = "--target y --preset fast --n_rounds 2 --steps_per_round 10"
TRAIN = f"--data line.csv {OPTIONS}"


pytestmark = pytest.mark.usefixtures("in_a_folder_with_line_csv")


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("link", [Path.rename, Path.symlink_to, Path.hardlink_to])
def test_an_input_is_never_written_over(link):
    if link is Path.rename:
        data = Path("line.csv").rename("history.csv")
    else:
        link(Path("scores.csv"), data := Path("line.csv"))
    before = contents(".")
    with pytest.raises(SystemExit, match="would overwrite an input"):
        run(train, f"--data {data} {OPTIONS} --out . --overwrite")
    assert contents(".") == before


@pytest.mark.parametrize("flag", ["", "--overwrite"])
@pytest.mark.parametrize("name", ["config.yaml", "report.html", "scores.csv", "model.safetensors"])
def test_a_users_file_is_never_replaced(name, flag):
    Path(name).write_text("mine")
    Path("checkpoint-epoch3.ckpt").write_text("mine too")
    before = contents(".")
    with pytest.raises(SystemExit, match=f"{name} was not written by a training run"):
        run(train, f"{TRAIN} --out . {flag}")
    assert contents(".") == before


def test_a_run_replaces_its_own_files_and_leaves_the_others():
    Path("checkpoint-epoch3.ckpt").write_text("mine")
    before = contents(".")
    run(train, f"{TRAIN} --out .")
    run(train, f"{TRAIN} --out . --overwrite --test_fraction 0")
    assert before.items() < contents(".").items()
    assert not Path("scores.csv").exists()


def test_a_second_run_in_the_same_folder_is_refused(monkeypatch):
    refusals = []

    class SecondRun(Callback):
        def on_train_end(self, *_):
            with pytest.raises(SystemExit, match="another run is training in run") as refusal:
                run(train, f"{TRAIN} --out run --alpha 0.8 --overwrite")
            refusals.append(refusal)

    monkeypatch.setattr(train, "instantiate", lambda _: SecondRun())
    run(train, f'{TRAIN} --out run --callbacks [{{"class_path":"x"}}]')
    assert (len(refusals), gmb.load("run").alpha) == (1, "auto")


@pytest.mark.parametrize("over_an_earlier_run", [False, True])
def test_ctrl_c_during_the_report_changes_no_file_and_the_rerun_finishes(
    monkeypatch, capsys, over_an_earlier_run
):
    Path("run").mkdir()
    if over_an_earlier_run:
        run(train, f"{TRAIN} --out run --alpha 0.8")
    before, arguments = contents("run"), f"{TRAIN} --out run" + " --overwrite" * over_an_earlier_run
    with monkeypatch.context() as patch:
        patch.setattr(report, "write_report", failing(KeyboardInterrupt))
        with pytest.raises(SystemExit, match="130"):
            run(train, arguments)
    assert {k: v for k, v in contents("run").items() if "checkpoint" not in k} == before
    capsys.readouterr()
    run(train, arguments)
    assert "round 1" not in capsys.readouterr().out
    assert len(list(Path("run").iterdir())) == 5
    assert gmb.load("run").alpha == "auto"


def test_a_report_that_cannot_be_drawn_leaves_the_model_and_no_stale_report(monkeypatch):
    run(train, f"{TRAIN} --out run --alpha 0.8")
    monkeypatch.setattr(report, "write_report", failing(ValueError("no font")))
    with pytest.raises(SystemExit, match="no font"):
        run(train, f"{TRAIN} --out run --overwrite")
    assert gmb.load("run").alpha == "auto"
    assert not Path("run/report.html").exists()


def test_a_run_that_stops_between_two_of_its_files_is_finished_by_the_rerun(monkeypatch):
    replace = Path.replace

    def full_disk(scratch, target):
        if target == Path("run/report.html").resolve():
            raise OSError("No space left on device")
        return replace(scratch, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full_disk)
        with pytest.raises(SystemExit, match="No space"):
            run(train, f"{TRAIN} --out run")
    run(train, f"{TRAIN} --out run")
    assert len(list(Path("run").iterdir())) == 5


def test_more_rounds_resume_after_a_stop_in_their_first_new_round():
    stop = '--callbacks [{"class_path":"support.Interrupt","init_args":{"in_round":3}}]'
    for folder in ("run", "whole"):
        run(train, f"{TRAIN} --out {folder}")
    with pytest.raises(SystemExit):
        run(train, f"{TRAIN} --out run --more_rounds 2 {stop}")
    for folder in ("run", "whole"):
        run(train, f"{TRAIN} --out {folder} --more_rounds 2")
    assert contents("run")["model.safetensors"] == contents("whole")["model.safetensors"]


def test_one_slurm_task_saves_whatever_its_number(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    run(train, f"{TRAIN} --out run")
    assert len(gmb.load("run").ensemble_.members) == 2


class TestOutputs:
    @pytest.fixture(autouse=True)
    def _with_a_model(self, in_a_folder_with_line_csv, regressor, shop):
        regressor.save("run")
        shop[0].assign(y=shop[1]).to_csv("shop.csv", index=False)

    def predict(self, out):
        run(predict, f"--model run --data shop.csv --out {out}")

    def test_a_link_is_written_through_and_the_mode_stays(self):
        Path("private.csv").touch(mode=0o600)
        Path("link.csv").symlink_to("private.csv")
        self.predict("link.csv")
        assert Path("link.csv").is_symlink()
        assert len(pd.read_csv("private.csv")) == 600
        assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600

    def test_a_pipe_is_written_to(self):
        os.mkfifo("pipe")
        reading_end = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(reading_end, True)
        with ThreadPoolExecutor() as pool, os.fdopen(reading_end) as pipe:
            with Path("pipe").open("w"):  # Or the reader would see the end at once.
                table = pool.submit(pipe.readlines)
                self.predict("pipe")
            assert len(table.result()) == 601
        assert Path("pipe").is_fifo()

    def test_the_standard_output_gets_the_table_alone(self, capfd):
        self.predict("/dev/fd/1")
        assert len(capfd.readouterr().out.splitlines()) == 601

    def test_two_outputs_cannot_share_a_file(self):
        with pytest.raises(SystemExit, match="name the same file"):
            run(evaluate, "--model run --data shop.csv --json out --report ./out")
