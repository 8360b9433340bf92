"""The data module: training batches that carry their row index, and passes in row order."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, tee
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate

from gmbtorch.model.targets import Target
from gmbtorch.training.checks import check_integer, check_weights
from gmbtorch.training.ranks import Ranks

# Rows that are already tensors are small enough to score many at a time.
_TENSOR_PASS_ROWS = 2048
_MOST_FOLD_ROWS = 2048
_MOST_ROWS_PER_DRAW = 16


def default_batch_size(n_rows: int) -> int:
    return 128 if n_rows < 2000 else 256 if n_rows < 100_000 else 512


def default_steps(n_rows: int) -> int:
    return round(18 * max(n_rows, 800) ** 0.4)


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
        order = torch.randperm(
            len(self), generator=torch.Generator().manual_seed(seed), device="cpu"
        )
        size = min(int(share * len(self)), _MOST_FOLD_ROWS)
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


class BoostingData(LightningDataModule):
    """The rows to boost, and those that choose how many members to keep.

    Args:
        train_set, val_set: Map-style datasets of `(x, y)`. Without `val_set` every member is kept.
        batch_size: Rows in a step. "auto" grows with the rows.
        steps_per_round: The most steps that a member trains for. "auto" grows likewise.
        sample_weight, val_weight: `[n]`, the rows' weights before boosting.
        num_workers: As in `DataLoader`.
    """

    def __init__(
        self,
        train_set: Dataset | Rows,
        val_set: Dataset | Rows | None = None,
        *,
        batch_size: int | Literal["auto"] = "auto",
        steps_per_round: int | Literal["auto"] = "auto",
        sample_weight: Any = None,
        val_weight: Any = None,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        n_rows = len(train_set)  # type: ignore[arg-type]
        if batch_size == "auto":
            batch_size = default_batch_size(n_rows)
        if steps_per_round == "auto":
            steps_per_round = default_steps(n_rows)
        check_integer("batch_size", batch_size, least=1)
        check_integer("steps_per_round", steps_per_round, least=1)
        self.batch_size, self.steps_per_round = int(batch_size), int(steps_per_round)

        def as_rows(dataset: Dataset | Rows, weights: Any) -> Rows:
            if isinstance(dataset, Rows):
                return dataset
            return Rows(dataset, weights, self.batch_size, num_workers)

        self.train = as_rows(train_set, sample_weight)
        self.val = None if val_set is None else as_rows(val_set, val_weight)
        self.batches = RoundBatches(self.train, self.batch_size, self.steps_per_round)

    @classmethod
    def from_datamodule(cls, source: LightningDataModule, **options: Any) -> Self:
        """With the datasets, batch size and workers of its loaders, but not their samplers."""
        source.prepare_data()
        source.setup("fit")
        train = source.train_dataloader()
        validates = type(source).val_dataloader is not LightningDataModule.val_dataloader
        if train.collate_fn is not default_collate:
            raise ValueError(
                "a collate_fn cannot be used: do its work in the dataset or the learner"
            )
        settings = {"batch_size": train.batch_size or "auto", "num_workers": train.num_workers}
        val_set = source.val_dataloader().dataset if validates else None
        return cls(train.dataset, val_set, **settings | options)

    @property
    def parts(self) -> list[Rows]:
        return [self.train, self.val] if self.val else [self.train]

    def train_dataloader(self) -> "RoundBatches":
        return self.batches


class RoundBatches:
    """One round's `(x, y, row index)`, with each row drawn in proportion to its weight.

    A batch's mean cost then estimates the weighted cost. Weighting a uniform batch would too, but
    once boosting has put the weight on a few rows, most such batches hold none of them. Where
    rows share an input, inputs are drawn first, and then as many rows from each.

    Attributes:
        weights: `[n]`, which the callback sets for each round.
    """

    def __init__(self, rows: Rows, size: int, steps: int) -> None:
        self.rows, self.size, self.steps, self.weights = rows, size, steps, rows.weights

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        # As a generator, this runs at the first batch: after the callback has begun the round.
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, (), device="cpu")))
        to_fetch, to_yield = tee(islice(self._draw(generator), self.steps))
        for (x, y), index in zip(self.rows.batches(to_fetch, training=True), to_yield, strict=True):
            if self.rows.per_input > 1:
                index = self._draw_within(index, generator)
                y = y[self.positions(index, len(x))]
            yield x, y, index

    def positions(self, index: Tensor, n_inputs: int) -> Tensor:
        """Where the drawn rows `index` lie among all the rows of their batch's inputs."""
        inputs = torch.arange(n_inputs, device=index.device)[:, None]
        return (
            inputs * self.rows.per_input + index.view(n_inputs, -1) % self.rows.per_input
        ).flatten()

    def _draw_within(self, inputs: Tensor, generator: torch.Generator) -> Tensor:
        n, count = self.rows.per_input, min(self.rows.per_input, _MOST_ROWS_PER_DRAW)
        cumulative = self.weights.view(-1, n)[inputs].cumsum(1)
        offsets = 1 - torch.rand(
            len(inputs), 1, generator=generator, dtype=torch.float64, device="cpu"
        )
        levels = (torch.arange(count, device="cpu") + offsets) / count
        within = torch.searchsorted(cumulative / cumulative[:, -1:], levels)
        return (inputs[:, None] * n + within).flatten()

    def _draw(self, generator: torch.Generator) -> Iterator[Tensor]:
        """Pass after pass of systematic resampling, which for equal weights is a shuffle."""
        weights = self.weights.view(len(self.rows), -1).sum(1)
        n, size = int(weights.count_nonzero()), min(self.size, len(self.rows))
        cumulative = weights.cumsum(0)
        cumulative, n = cumulative / cumulative[-1], max(n, size)
        while True:
            offset = 1 - torch.rand((), generator=generator, dtype=torch.float64, device="cpu")
            slots = torch.randperm(n, generator=generator, device="cpu")
            # Full batches only: a last batch of one row would break BatchNorm.
            slots = slots[: n // size * size].view(-1, size)
            yield from torch.searchsorted(cumulative, (slots + offset) / n)
