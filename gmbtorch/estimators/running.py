"""Run an estimator's rounds, through the same callback that users drive themselves."""

import hashlib
import warnings
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.plan import Plan
from gmbtorch.model.storage import to_json
from gmbtorch.model.targets import Target
from gmbtorch.training.callback import GeoMedBoost
from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule
from gmbtorch.training.options import BoostingOptions
from gmbtorch.training.quiet import fit_quietly


class Run(NamedTuple):
    """A finished callback, with its ensemble on the device, and what it ran with."""

    booster: GeoMedBoost
    options: EstimatorOptions
    fingerprint: str
    checkpoint: Path | None


def run(
    options: EstimatorOptions, target: Target, data: BoostingData, plan: Plan, fingerprint: str = ""
) -> Run:
    """Boost the `data`, whose hash is `fingerprint`, or resume doing so."""
    if plan.earlier and plan.earlier.fingerprint != fingerprint:
        raise ValueError("more_rounds needs the very rows that the model was fitted on")
    members = plan.earlier.members if plan.earlier else []
    checkpoint = None
    if plan.checkpoint_dir is not None:
        settings = [fingerprint, options.plain_options(), len(members)]
        checkpoint = _checkpoint_in(Path(plan.checkpoint_dir), settings)

    rounds = {field.name: getattr(options, field.name) for field in fields(BoostingOptions)}
    booster = GeoMedBoost(**rounds, checkpoint=checkpoint, first_members=members)
    blueprint = options.blueprint()
    module = BoostingModule(
        partial(blueprint.factory, **blueprint.arguments),
        target=target,
        learning_rate=float(options.learning_rate),
        weight_decay=float(options.weight_decay),
    )
    resume_from = checkpoint if checkpoint and checkpoint.exists() else None
    trainer_options = options.trainer_options() | {"logger": plan.logger or False}
    device = fit_quietly(module, data, [booster, *plan.callbacks], resume_from, trainer_options)
    booster.ensemble.to(device)
    return Run(booster, options, fingerprint, checkpoint)


def digest(settings: Any, data: Iterable[Tensor] = ()) -> str:
    hashed = hashlib.sha256(to_json(settings).encode())
    for tensor in data:
        hashed.update(tensor.contiguous().numpy().data)
    return hashed.hexdigest()[:16]


def _checkpoint_in(folder: Path, settings: Any) -> Path:
    """A file named after all that decides the result, so that runs can never be mixed."""
    checkpoint = folder / f"checkpoint-{digest(settings)}.ckpt"
    if not checkpoint.exists() and (other := next(folder.glob("checkpoint-*.ckpt"), None)):
        message = f"{other} is of other data or options: it stays, and this run starts anew"
        warnings.warn(message, stacklevel=2)
    return checkpoint
