"""Run by test_distributed.py, in two processes. Each saves what it ended with."""

import os
import signal
import sys
from pathlib import Path

import torch
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback
from support import Tiny, boost, line, shares

import gmbtorch as gmb


class Counted(list):
    """Rows that note when they are read."""

    reads = ()

    def __getitem__(self, index):
        self.reads += (index,)
        return super().__getitem__(index)


def rows(n):
    X, P = map(torch.from_numpy, shares(n))
    return Counted(zip(X.float(), P, strict=True))


class Watch(Callback):
    def __init__(self, kill_in_round=None):
        self.kill_in_round, self.drawn = kill_in_round, []

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.drawn.append(batch.row_numbers)
        module.data.train.dataset.reads = ()
        if trainer.current_epoch + 1 == self.kill_in_round and batch_idx == 3:
            trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

    def on_train_epoch_end(self, trainer, module):
        self.scored = module.data.train.dataset.reads


def run(name, n, batch_size, kill_in_round=None, **options):
    data = gmb.BoostingData(rows(n), batch_size=batch_size, steps_per_round=24)
    watch, trainer = Watch(kill_in_round), {"devices": 2, "strategy": "ddp"}
    booster = boost(data, extra=[watch], trainer=trainer, shrinkage=1, **{"n_rounds": 3} | options)
    result = {
        "state": booster.ensemble.state_dict(),
        "history": booster.history,
        "weights": booster.row_weights,
        "theorem weights": booster.booster.weights.log_weights.exp(),
        "certified": booster.ensemble.certificate.rows,
        "drawn": torch.cat(watch.drawn),
        "scored": watch.scored,
    }
    torch.save(result, f"{name}-{torch.distributed.get_rank()}.pt")


def run_with_sums_that_differ():
    """As on GPUs, where each process rounds in its own way; here by far more."""
    rank, score = torch.distributed.get_rank(), gmb.targets.Outcomes.score
    noise = torch.Generator().manual_seed(rank)

    def rounded(function):
        def noisy(*arguments):
            exact = function(*arguments)
            return exact * (1 + rank * torch.rand((), generator=noise))

        return noisy

    gmb.targets.Outcomes.score = rounded(score)
    gmb.targets.Outcomes.sharpen = rounded(gmb.targets.Outcomes.sharpen)
    options = {"n_rounds": 3, "steps_per_round": 24, "validation_fraction": 0.2}
    threads = []
    note = LambdaCallback(on_train_start=lambda *_: threads.append(torch.get_num_threads()))
    torch.set_num_threads(2)  # As in a process that only Lightning's launch gave its share of 1.
    model = gmb.GeoMedRegressor(devices=2, random_state=0, **options).fit(*line(), callbacks=[note])
    assert (threads, torch.get_num_threads()) == ([1], 2)
    history = [*model.history_.to_dict("records"), model.tuned_params_]
    torch.save({"state": model.ensemble_.state_dict(), "history": history}, f"noisy-{rank}.pt")


if __name__ == "__main__":
    checkpoint, mixed = Path("last.ckpt"), {"learner": [Tiny, "mlp"], "block_size": 2}
    if sys.argv[1] == "start":
        run("five", 5, 2, random_state=None)
        run("whole", 101, 16)
        run("mixed", 101, 16, **mixed)
        run("one block", 101, 16, n_rounds=2, checkpoint="block.ckpt", **mixed)
        run("killed", 101, 16, kill_in_round=3, checkpoint=checkpoint)
    else:
        run("resumed", 101, 16, checkpoint=checkpoint, ckpt_path=checkpoint)
        run("mixed resumed", 101, 16, ckpt_path="block.ckpt", **mixed)
        run_with_sums_that_differ()
