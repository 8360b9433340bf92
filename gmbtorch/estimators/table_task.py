"""What is particular to fitting a table: its encoded rows as a task, and its training domain."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from gmbtorch.data.observations import Observations
from gmbtorch.data.rows import as_rows
from gmbtorch.data.table.domain import TrainingDomain
from gmbtorch.data.table.features import EncodedTable, TableEncoder
from gmbtorch.data.table.inputs import Sample
from gmbtorch.estimators.screening import target_components
from gmbtorch.estimators.task import Task
from gmbtorch.estimators.tuning import tune
from gmbtorch.maths.outliers import winsorise
from gmbtorch.targets import Outcomes, Target
from gmbtorch.utils.serialisation import digest

_CHUNK_ROWS = 8192


def table_task(
    target: Target, encoder: TableEncoder, train: Sample, val: Sample | None, seed: int
) -> Task:
    """Return the task of predicting the `train` rows. This fits the encoder's level effects."""
    y = read_truth(target, train)
    encoded = _encode_training_rows(train, y, target, encoder, seed)
    outcomes = (
        winsorise(_plain_outcomes(y, cast(Outcomes, target))).numpy() if target.is_ordered else None
    )
    domain = TrainingDomain.fit(encoded, encoder, train.weights, outcomes)

    x, val_rows = torch.from_numpy(encoded.features), None
    train_rows = as_rows(TensorDataset(x, y), train.weights)
    hashed = [x, y, train_rows.weights]
    if val:
        tensors = torch.from_numpy(encoder(val.X)), read_truth(target, val)
        val_rows = as_rows(TensorDataset(*tensors), val.weights)
        hashed += [*tensors, val_rows.weights]
    if train.groups is not None:
        hashed.append(groups := torch.from_numpy(train.groups))
        train_rows = replace(train_rows, groups=groups)
    choose_options = partial(
        tune,
        target=target,
        x=x,
        is_grouped=train.groups is not None,
        is_censored=train.censored is not None,
    )
    fingerprint = digest(target.config(), hashed)
    return Task(
        target, train_rows, val_rows, fingerprint, choose_options, lambda *_: domain._asdict()
    )


def read_truth(target: Target, rows: Sample) -> Tensor:
    """Return the `y` that the target takes for these rows, with any censoring and exposure."""
    extras = (None if a is None else torch.from_numpy(a) for a in (rows.censored, rows.exposure))
    return Observations(target.read(rows.y), *extras).pack()


def _plain_outcomes(y: Tensor, target: Outcomes) -> Tensor:
    """Return a number `[n]` for each row, which its exposure or its bound does not bias."""
    if y.ndim == 1:
        return y
    parts = y.split(_CHUNK_ROWS)
    return torch.cat([target.expected_values(target.marginal.expand(len(p), -1), p) for p in parts])


def _encode_training_rows(
    train: Sample, y: Tensor, target: Target, encoder: TableEncoder, seed: int
) -> EncodedTable:
    if not encoder.needs_targets:
        return encoder.encode(train.X)
    turns = np.random.default_rng(seed).permutation(len(y))
    if train.groups is not None:  # The rows of a group share a turn, and so never see one another.
        turns = turns[np.unique(train.groups, return_inverse=True)[1]]
    return encoder.fit_effects(train.X, target_components(y, target).numpy(), train.weights, turns)
