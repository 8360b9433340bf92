"""A Lightning run as a library call: no output, no files, no change to global state."""

import logging
import signal
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule


def fit_quietly(
    module: BoostingModule,
    data: BoostingData,
    callbacks: Sequence[Callback],
    resume_from: Path | None,
    options: dict[str, Any],
) -> torch.device:
    """Run `trainer.fit` with these `options` of a `Trainer`. Returns the device that it ran on."""
    alone = options["strategy"] == "auto"
    levels = {
        log: log.level for log in map(logging.getLogger, ["lightning.pytorch", "lightning.fabric"])
    }
    on_interrupt = signal.getsignal(signal.SIGINT)
    gpus = range(torch.cuda.device_count() if options["accelerator"] == "cuda" else 0)
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(gpus, device_type="cuda"):
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            trainer = Trainer(
                **options,
                callbacks=list(callbacks),
                max_epochs=-1,
                enable_checkpointing=any(isinstance(c, Checkpoint) for c in callbacks),
                enable_progress_bar=any(isinstance(c, ProgressBar) for c in callbacks),
                enable_model_summary=False,
                # Or a SLURM job would count as a cluster.
                plugins=[LightningEnvironment()] if alone else None,
            )
            try:
                trainer.fit(module, datamodule=data, ckpt_path=resume_from, weights_only=True)
            except SystemExit as exit_request:
                # Lightning answers Ctrl-C by ignoring the next ones and ending the interpreter.
                if not isinstance(exit_request.__context__, KeyboardInterrupt):
                    raise
                signal.signal(signal.SIGINT, on_interrupt)
                raise KeyboardInterrupt from None
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
    return trainer.strategy.root_device
