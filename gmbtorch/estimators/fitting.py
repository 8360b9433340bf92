"""An estimator's fit, through the same callback that users drive themselves."""

import hashlib
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from lightning import Callback
from torch import Tensor
from torch.utils.data import TensorDataset

from gmbtorch.estimators.options import TableOptions, resolve_accelerator
from gmbtorch.model.storage import PathLike, to_json
from gmbtorch.model.targets import Target
from gmbtorch.training.callback import GeoMedBoost
from gmbtorch.training.checks import check_number
from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule
from gmbtorch.training.options import BoostingOptions
from gmbtorch.training.quiet import fit_quietly

_LEAST_VALIDATION_ROWS = 5
_MOST_VALIDATION_ROWS = 20_000


class Encoded(NamedTuple):
    """Rows as the learner and the target take them."""

    x: Tensor
    y: Tensor
    weights: Tensor


def boost(
    options: TableOptions,
    target: Target,
    train: Encoded,
    val: Encoded | None,
    callbacks: Sequence[Callback],
    checkpoint_dir: PathLike | None,
) -> GeoMedBoost:
    """Run the rounds. The finished callback's ensemble is on the device that they ran on."""
    booster = GeoMedBoost(**{f.name: getattr(options, f.name) for f in fields(BoostingOptions)})
    booster.random_state = seed = options.draw_seed()
    if val is None and options.monitor is not None:
        train, val = _split(train, options.validation_fraction, seed)
    blueprint = options.blueprint()
    module = BoostingModule(
        partial(blueprint.factory, **blueprint.arguments),
        target=target,
        learning_rate=options.learning_rate,
        weight_decay=options.weight_decay,
    )
    data = BoostingData(
        TensorDataset(train.x, train.y),
        TensorDataset(val.x, val.y) if val else None,
        batch_size=options.batch_size,
        steps_per_round=options.steps_per_round,
        sample_weight=train.weights,
        val_weight=val.weights if val else None,
    )

    checkpoint = None
    if checkpoint_dir is not None:
        # Named after all that decides the result, so that runs can never be mixed.
        digest = hashlib.sha256(to_json([options.plain_options(), target.config(), seed]).encode())
        for tensor in (*train, *(val or ())):
            digest.update(tensor.contiguous().numpy().data)
        checkpoint = Path(checkpoint_dir) / f"checkpoint-{digest.hexdigest()[:16]}.ckpt"
    booster.checkpoint = checkpoint
    resume_from = checkpoint if checkpoint and checkpoint.exists() else None
    accelerator = resolve_accelerator(options.accelerator)
    device = fit_quietly(
        module, data, [booster, *callbacks], accelerator, options.devices, resume_from
    )
    booster.ensemble.to(device)
    if checkpoint is not None:
        checkpoint.unlink()
    return booster


def _split(rows: Encoded, fraction: float, seed: int) -> tuple[Encoded, Encoded | None]:
    """Training and validation rows. Too few to tell prefixes apart are better trained on."""
    check_number("validation_fraction", fraction, least=0, below=1)
    size = min(int(fraction * len(rows.x)), _MOST_VALIDATION_ROWS)
    if size < _LEAST_VALIDATION_ROWS:
        return rows, None
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(rows.x)))
    train, val = (Encoded(*(t[part] for t in rows)) for part in (order[size:], order[:size]))
    return train, val
