"""Run an estimator's rounds, through the same callback that users drive themselves."""

import warnings
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gmbtorch.boosting.fingerprints import code_fingerprint
from gmbtorch.boosting.options import BoostingOptions
from gmbtorch.boosting.worker import Ranks
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.plan import Plan
from gmbtorch.targets import Target
from gmbtorch.training.callback import GeoMedBoost
from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule
from gmbtorch.training.quiet import fit_quietly
from gmbtorch.utils.serialisation import digest


class Run(NamedTuple):
    """A finished callback, with its ensemble on the device, and what it ran with."""

    booster: GeoMedBoost
    options: EstimatorOptions
    fingerprint: str
    checkpoint: Path | None
    ranks: Ranks


def run(
    options: EstimatorOptions, target: Target, data: BoostingData, plan: Plan, fingerprint: str = ""
) -> Run:
    """Boost the `data`, whose hash is `fingerprint`, or resume doing so."""
    if plan.earlier and plan.earlier.fingerprint != fingerprint:
        raise ValueError("more_rounds needs the very rows that the model was fitted on")
    members = plan.earlier.members if plan.earlier else []
    discarded = plan.earlier.discarded_rounds if plan.earlier else 0
    blueprint, checkpoint = options.blueprint(), None
    if plan.checkpoint_dir is not None:
        example = data.train.example()
        sized = blueprint.sized(example, target.out_features)
        code = code_fingerprint(sized, example, options.surrogate)
        first_weights = digest(discarded, (t for state in members for t in state.values()))
        settings = [fingerprint, options.plain_options(), code, first_weights]
        checkpoint = _checkpoint_in(Path(plan.checkpoint_dir), settings)

    rounds = {field.name: getattr(options, field.name) for field in fields(BoostingOptions)}
    booster = GeoMedBoost(
        **rounds, checkpoint=checkpoint, first_members=members, discarded_rounds=discarded
    )
    module = BoostingModule(
        partial(blueprint.factory, **blueprint.arguments),
        target=target,
        learning_rate=float(options.learning_rate),
        weight_decay=float(options.weight_decay),
    )
    resume_from = checkpoint if checkpoint and checkpoint.exists() else None
    trainer_options = options.trainer_options() | {"logger": plan.logger or False}
    trainer = fit_quietly(module, data, [booster, *plan.callbacks], resume_from, trainer_options)
    booster.ensemble.to(trainer.strategy.root_device)
    ranks = Ranks(trainer.global_rank, trainer.world_size)
    return Run(booster, options, fingerprint, checkpoint, ranks)


def _checkpoint_in(folder: Path, settings: Any) -> Path:
    """A file named after all that decides the result, so that runs can never be mixed."""
    folder = folder.expanduser().resolve()  # Lightning takes a path such as http_logs for a URL.
    checkpoint = folder / f"checkpoint-{digest(settings)}.ckpt"
    if not checkpoint.exists() and (other := next(folder.glob("checkpoint-*.ckpt"), None)):
        message = f"{other} is of other data or options: it stays, and this run starts anew"
        warnings.warn(message, stacklevel=2)
    return checkpoint
