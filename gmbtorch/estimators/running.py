"""Run an estimator's rounds, through the same callback that users drive themselves."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Callback
from torch import Tensor

from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.model.storage import PathLike, to_json
from gmbtorch.model.targets import Target
from gmbtorch.training.callback import GeoMedBoost
from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule
from gmbtorch.training.options import BoostingOptions
from gmbtorch.training.quiet import fit_quietly


def run(
    options: EstimatorOptions,
    target: Target,
    data: BoostingData,
    callbacks: Sequence[Callback] = (),
    checkpoint: Path | None = None,
) -> GeoMedBoost:
    """The finished callback, with its ensemble on the device. It resumes from any `checkpoint`."""
    rounds = {field.name: getattr(options, field.name) for field in fields(BoostingOptions)}
    booster, blueprint = GeoMedBoost(**rounds, checkpoint=checkpoint), options.blueprint()
    module = BoostingModule(
        partial(blueprint.factory, **blueprint.arguments),
        target=target,
        learning_rate=float(options.learning_rate),
        weight_decay=float(options.weight_decay),
    )
    resume_from = checkpoint if checkpoint and checkpoint.exists() else None
    device = fit_quietly(
        module, data, [booster, *callbacks], resume_from, options.trainer_options()
    )
    booster.ensemble.to(device)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)  # Another process may have been first.
    return booster


def checkpoint_in(
    folder: PathLike | None, settings: list[Any], data: Iterable[Tensor]
) -> Path | None:
    """A file named after all that decides the result, so that runs can never be mixed."""
    if folder is None:
        return None
    digest = hashlib.sha256(to_json(settings).encode())
    for tensor in data:
        digest.update(tensor.contiguous().numpy().data)
    return Path(folder) / f"checkpoint-{digest.hexdigest()[:16]}.ckpt"
