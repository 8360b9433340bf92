"""The rows that a model is trained on, whether they come from tensors, a dataset or series.

An input is one `x`. A row is one `y`, and has its own weight. In a table each input has one row.
In a series an input is a window, and has a row for each step of the horizon.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from gmbtorch.utils.checks import check_weights
from gmbtorch.utils.devices import upload

_GPU_CHUNK_ROWS = 32_768


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """A selection of inputs from some source. Its length is the number of inputs.

    Attributes:
        ids: `[inputs]`, the position of each input in the source.
        weights: `[rows]`, float64, the sample weights.
        chunk_size: How many inputs to read at a time when scoring.
        groups: `[inputs]`, a number for each group of inputs that a split must keep together.
        ages: `[inputs]`, the steps from each input's first row to the end of the data. Rows that
            have ages are split by time.
        batches_per_read: How many training batches to read as one, to share the calls' overhead.
    """

    batches_per_read: ClassVar[int] = 4
    ids: Tensor
    weights: Tensor
    chunk_size: int
    groups: Tensor | None = field(default=None, kw_only=True)
    ages: Tensor | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def read(self, batches: Iterable[Tensor], generator: Generator | None = None) -> Iterable[Any]:
        """Yield `(x, y)` for each tensor of input numbers. A `generator` allows augmentation."""

    @property
    def per_input(self) -> int:
        """How many rows each input has."""
        return len(self.weights) // len(self)

    @cached_property
    def example(self) -> Tensor:
        """The first few inputs, on the CPU."""
        batch = next(iter(self.read([self.numbers()[:3]])))
        is_pair = isinstance(batch, list | tuple) and len(batch) == 2
        if not is_pair or not all(isinstance(part, Tensor) for part in batch) or batch[0].ndim < 2:
            raise ValueError("each row must be a pair (x, y), where x is a tensor or an array")
        return batch[0].cpu()

    @cached_property
    def y(self) -> Tensor:
        """`[rows, ...]`, on the CPU. Reading it also checks that every input is finite."""
        parts = []
        for x, y in self.read(self.numbers().split(self.chunk_size)):
            if not x.isfinite().all():
                raise ValueError("the dataset's inputs must be finite, but some are NaN or inf")
            parts.append(y.cpu())
        return torch.cat(parts)

    def numbers(self, limit: int | None = None) -> Tensor:
        """Return the numbers of all the inputs, or of a fixed sample of at most `limit`."""
        numbers = torch.arange(len(self), device="cpu")
        return numbers if limit is None else subsample(numbers, limit, seed=0)

    def rows_of(self, inputs: Tensor) -> Tensor:
        """Return the numbers of the rows that belong to these inputs."""
        within = torch.arange(self.per_input, device="cpu")
        return (inputs[:, None] * self.per_input + within).flatten()

    def take(self, inputs: Tensor) -> Self:
        """Return only these inputs. The source is shared, not copied."""
        groups, ages = (None if part is None else part[inputs] for part in (self.groups, self.ages))
        weights = self.weights[self.rows_of(inputs)]
        return replace(self, ids=self.ids[inputs], weights=weights, groups=groups, ages=ages)

    def to(self, device: torch.device) -> Self:
        """Return the rows with their source on `device`, where that is possible and pays."""
        return self


@dataclass(frozen=True, eq=False)
class TensorRows(Rows):
    """Rows that are in memory, as the tensors `x` and `y`."""

    tensors: tuple[Tensor, ...]

    def read(self, batches: Iterable[Tensor], generator: Generator | None = None) -> Iterable[Any]:
        for inputs in batches:
            ids = upload(self.ids.index_select(0, inputs), self.tensors[0].device)
            yield [tensor.index_select(0, ids) for tensor in self.tensors]

    def to(self, device: torch.device) -> Self:
        """Move the tensors to a GPU that has room for them."""
        if not has_room(device, self.tensors):
            return self
        tensors = tuple(tensor.to(device) for tensor in self.tensors)
        is_table = tensors[0].ndim == 2  # Images and the like could fill the device's memory.
        chunk_size = _GPU_CHUNK_ROWS if is_table else self.chunk_size
        return replace(self, tensors=tensors, chunk_size=chunk_size)


@dataclass(frozen=True, eq=False)
class DatasetRows(Rows):
    """Rows of a map-style dataset, which is only ever read a batch at a time."""

    batches_per_read: ClassVar[int] = 1
    dataset: Dataset
    num_workers: int

    def read(self, batches: Iterable[Tensor], generator: Generator | None = None) -> Iterable[Any]:
        sampler = (self.ids[inputs].tolist() for inputs in batches)
        return DataLoader(self.dataset, batch_sampler=sampler, num_workers=self.num_workers)


def as_rows(dataset: Any, weights: Any = None, batch_size: int = 1, num_workers: int = 0) -> Rows:
    """Return the rows of a map-style dataset of `(x, y)`, with these sample weights."""
    if isinstance(dataset, Rows):
        return dataset
    ids = torch.arange(len(dataset), device="cpu")
    weights = torch.from_numpy(check_weights(weights, len(ids)))
    if type(dataset) is TensorDataset:  # A subclass may transform its rows.
        return TensorRows(ids, weights, max(batch_size, 2048), dataset.tensors)
    return DatasetRows(ids, weights, batch_size, dataset, num_workers)


def has_room(device: torch.device, tensors: Iterable[Tensor]) -> bool:
    """Return whether `device` is a GPU, of whose free memory the tensors take at most half."""
    if device.type == "cpu":
        return False
    free_bytes, _ = torch.get_device_module(device).mem_get_info(device)
    return sum(tensor.nbytes for tensor in tensors) <= free_bytes / 2


def subsample(values: Tensor, limit: int, seed: int) -> Tensor:
    """Return a random choice of at most `limit` values, but at least one, in their order."""
    if len(values) <= limit:
        return values
    chosen = np.random.default_rng(seed).choice(len(values), max(limit, 1), replace=False)
    return values[np.sort(chosen)]
