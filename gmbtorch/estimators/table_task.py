"""What is particular to fitting a table: its encoded rows as a task, and its training domain."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch.utils.data import TensorDataset

from gmbtorch.data.rows import Rows, as_rows
from gmbtorch.data.table.domain import TrainingDomain
from gmbtorch.data.table.features import TableEncoder
from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.screening import target_components
from gmbtorch.estimators.task import Task
from gmbtorch.estimators.tuning import tune
from gmbtorch.targets import Target
from gmbtorch.utils.serialisation import digest


def table_task(
    target: Target, encoder: TableEncoder, train: Sample, val: Sample | None, seed: int
) -> Task:
    """Return the task of predicting the `train` rows. This fits the encoder's level effects."""
    y, groups = target.read(train.y), train.groups
    if encoder.needs_targets:
        turns = np.random.default_rng(seed).permutation(len(y))
        turns = turns if groups is None else turns[np.unique(groups, return_inverse=True)[1]]
        components = target_components(y, target).numpy()
        encoded = encoder.fit_effects(train.X, components, train.weights, turns)
    else:
        encoded = encoder.encode(train.X)
    domain = TrainingDomain.fit(encoded, encoder, train.weights)

    def as_tensor_rows(x: np.ndarray, y: torch.Tensor, weights: np.ndarray) -> Rows:
        hashed.extend(tensors := (torch.from_numpy(x), y, torch.from_numpy(weights)))
        return as_rows(TensorDataset(*tensors[:2]), weights)

    hashed: list[torch.Tensor] = []
    train_rows = as_tensor_rows(encoded.features, y, train.weights)
    val_rows = val and as_tensor_rows(encoder(val.X), target.read(val.y), val.weights)
    if groups is not None:
        train_rows = replace(train_rows, groups=torch.from_numpy(groups))
        hashed.append(torch.from_numpy(groups))
    choose_options = partial(tune, target=target, x=hashed[0], is_grouped=groups is not None)
    fingerprint = digest(target.config(), hashed)
    return Task(
        target, train_rows, val_rows, fingerprint, choose_options, lambda *_: domain._asdict()
    )
