"""The rows to boost: their weights, their folds, and passes over them in order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from gmbtorch.boosting.worker import Ranks
from gmbtorch.targets import Target
from gmbtorch.utils.checks import check_weights

# Rows that are already tensors are small enough to score many at a time.
_TENSOR_PASS_ROWS = 2048
_MAX_FOLD_ROWS = 2048


def at_most(values: Tensor, count: int, seed: int) -> Tensor:
    """`values`, or a random `count` of them in their order, but at least one."""
    if len(values) <= count:
        return values
    chosen = np.random.default_rng(seed).choice(len(values), max(count, 1), replace=False)
    return values[np.sort(chosen)]


class Fold(NamedTuple):
    """The numbers of the `inputs` to validate on, and of the rows `barred` from training."""

    inputs: Tensor
    barred: Tensor


class Rows:
    """A map-style dataset of `(x, y)`, with a weight `[n]` for each row.

    Attributes:
        y: Every row's, on the CPU, once `check` has read them.
        per_input: How many rows share an `x`, as the steps of a series' window do.
        ranks: The processes that share each pass, while a fit lasts.
    """

    y: Tensor
    per_input = 1
    ranks = Ranks()

    def __init__(self, dataset: Any, weights: Any, batch_size: int, num_workers: int) -> None:
        self.dataset, self.batch_size, self.num_workers = dataset, batch_size, num_workers
        self.weights = torch.from_numpy(check_weights(weights, len(dataset) * self.per_input))

    def __len__(self) -> int:
        return len(self.dataset)

    def batches(self, indices: Iterable[Tensor], training: bool = False) -> Iterable[Any]:
        """An `(x, y)` for each tensor of inputs' numbers. `training` allows augmentation."""
        if self._in_tensors:
            tensors = self.dataset.tensors
            return ([t.index_select(0, rows.to(t.device)) for t in tensors] for rows in indices)
        sampler = (rows.tolist() for rows in indices)
        return DataLoader(self.dataset, batch_sampler=sampler, num_workers=self.num_workers)

    def map(
        self,
        function: Callable[[Tensor, Tensor], Tensor],
        device: torch.device | str = "cpu",
        inputs: Tensor | None = None,
    ) -> Tensor:
        """`function(x, y)`, run on `device` over all or some `inputs`, and gathered on the CPU."""
        inputs = torch.arange(len(self), device="cpu") if inputs is None else inputs

        def work(parts: Iterable[Tensor]) -> Iterator[Tensor]:
            return (function(x.to(device), y.to(device)).cpu() for x, y in self.batches(parts))

        return torch.cat(self.ranks.share_out(work, inputs.split(self._pass_size)))

    def keep_on(self, device: torch.device) -> None:
        """Move rows that are tensors to a GPU for good, if they take under half its free memory."""
        if self._in_tensors and device.type == "cuda":
            tensors, (free, _) = self.dataset.tensors, torch.cuda.mem_get_info(device)
            if sum(tensor.nbytes for tensor in tensors) < free / 2:
                self.dataset = TensorDataset(*(tensor.to(device) for tensor in tensors))

    def rows_of(self, inputs: Tensor) -> Tensor:
        """The numbers of these inputs' rows."""
        within = torch.arange(self.per_input, device=inputs.device)
        return (inputs[:, None] * self.per_input + within).flatten()

    def sample(self, count: int) -> Tensor:
        """The numbers of at most `count` inputs, in order: always the same ones."""
        return at_most(torch.arange(len(self), device="cpu"), count, seed=0)

    def fold(self, number: int, share: float, seed: int) -> Fold:
        """A random `share` of the rows. Folds are disjoint until the rows run out."""
        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(self), generator=generator, device="cpu")
        size = min(int(share * len(self)), _MAX_FOLD_ROWS)
        rows = order.roll(-number * size)[:size]
        return Fold(rows, rows)

    def example(self) -> Tensor:
        """The inputs of the first few rows."""
        batch = next(iter(self.batches([torch.arange(min(3, len(self)), device="cpu")])))
        pair = isinstance(batch, list | tuple) and len(batch) == 2
        if not pair or not all(isinstance(part, Tensor) for part in batch) or batch[0].ndim < 2:
            raise ValueError("each row must be a pair (x, y), where x is a tensor or an array")
        return batch[0].cpu()

    def check(self, target: Target) -> None:
        """Refuse inputs that are not finite, and a `y` that the target cannot encode."""

        def checked_y(x: Tensor, y: Tensor) -> Tensor:
            if not x.isfinite().all():
                raise ValueError("the dataset's inputs must be finite, but some are NaN or inf")
            return y

        self.example()
        self.y = self.map(checked_y)
        target.check(self.y)

    @property
    def _pass_size(self) -> int:
        return max(_TENSOR_PASS_ROWS * self._in_tensors, self.batch_size)

    @property
    def _in_tensors(self) -> bool:
        return type(self.dataset) is TensorDataset  # A subclass may transform its rows.
