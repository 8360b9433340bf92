"""Run Lightning as a library call, which prints nothing and leaves global state as it was."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from gmbtorch.training.data import BoostingData
from gmbtorch.training.launch import launch_environment
from gmbtorch.training.module import BoostingModule

_GLOBAL_STATE = threading.RLock()


@contextmanager
def taking_turns() -> Iterator[None]:
    """Keep other threads' fits waiting. A fit borrows the global generators and the environment."""
    with _GLOBAL_STATE:
        yield


def fit_quietly(
    module: BoostingModule,
    data: BoostingData,
    callbacks: Sequence[Callback],
    resume_from: Path | None,
    options: dict[str, Any],
) -> Trainer:
    """Run `trainer.fit` with these `options` of a `Trainer`, and return that trainer."""
    is_distributed = options["strategy"] != "auto"
    with _isolated(is_distributed, options["num_nodes"], options["accelerator"]):
        on_interrupt = signal.getsignal(signal.SIGINT)
        trainer = Trainer(
            **options,
            callbacks=list(callbacks),
            max_epochs=-1,
            enable_checkpointing=any(isinstance(c, Checkpoint) for c in callbacks),
            enable_progress_bar=any(isinstance(c, ProgressBar) for c in callbacks),
            enable_model_summary=False,
            # One process belongs to no cluster, whatever scheduler started it.
            plugins=None if is_distributed else [LightningEnvironment()],
        )
        try:
            trainer.fit(module, datamodule=data, ckpt_path=resume_from, weights_only=True)
        except SystemExit as exit_request:
            # Lightning answers Ctrl-C by ignoring the next ones and ending the interpreter.
            if not isinstance(exit_request.__context__, KeyboardInterrupt):
                raise
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
    return trainer


@contextmanager
def _isolated(is_distributed: bool, num_nodes: int, accelerator: str) -> Iterator[None]:
    """Silence Lightning, and afterwards restore the global state that it or the rounds change."""
    gpus = range(torch.cuda.device_count() if accelerator == "cuda" else 0)
    with (
        launch_environment(is_distributed, num_nodes),
        torch.random.fork_rng(gpus, device_type="cuda"),
        warnings.catch_warnings(),
        ExitStack() as restore,
    ):
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        for logger in map(logging.getLogger, ["lightning.pytorch", "lightning.fabric"]):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        if is_distributed:
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            # Lightning shares out the cores only at its first launch, which may be a pilot's, and
            # notes the share here. Processes that each took all the cores would crawl.
            if (share := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
                torch.set_num_threads(max(1, min(int(share), torch.get_num_threads())))
        else:  # Loggers write only at rank 0, which Lightning reads from the environment.
            logging_rank = vars(rank_zero_only)
            restore.callback(logging_rank.update, rank=logging_rank["rank"])
            logging_rank["rank"] = 0
        yield
