"""A Lightning run as a library call: no output, no files, no change to global state."""

import logging
import signal
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule


def fit_quietly(
    module: BoostingModule,
    data: BoostingData,
    callbacks: Sequence[Callback],
    accelerator: str,
    devices: Any,
    resume_from: Path | None,
) -> torch.device:
    """Run `trainer.fit`, and return the device that it ran on."""
    if devices != 1 and not (isinstance(devices, list) and len(devices) == 1):
        raise ValueError(f"devices must be 1, or a list of one GPU's number, got {devices!r}")
    logger = logging.getLogger("lightning.pytorch")
    level, on_interrupt = logger.level, signal.getsignal(signal.SIGINT)
    gpus = range(torch.cuda.device_count() if accelerator == "cuda" else 0)
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(gpus, device_type="cuda"):
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            trainer = Trainer(
                accelerator=accelerator,
                devices=devices,
                callbacks=list(callbacks),
                max_epochs=-1,
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                plugins=[LightningEnvironment()],  # Or a SLURM job would count as a cluster.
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
        logger.setLevel(level)
    return trainer.strategy.root_device
