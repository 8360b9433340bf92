"""The Lightning data module, which draws each round's batches by the rows' weights."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from gmbtorch.boosting.options import Auto
from gmbtorch.boosting.sizes import default_batch_size, default_steps
from gmbtorch.data.batches import Batch, draw_batches
from gmbtorch.data.rows import Rows, as_rows
from gmbtorch.utils.checks import check_integer
from gmbtorch.utils.devices import upload


class RoundLoader:
    """The batches of one epoch. Lightning keeps this object, so each block redirects it."""

    def __init__(self, rows: Rows, size: int, steps: int) -> None:
        self._size, self.max_steps = size, steps
        self.draw_from(rows, [rows.weights], seed=0)

    def draw_from(self, rows: Rows, weights: Sequence[Tensor], seed: int) -> None:
        """Draw the next epoch's batches from `rows`, with a part for each `[n]` in `weights`."""
        self._rows, self._weights, self._seed = rows, weights, seed

    def __len__(self) -> int:
        return self.max_steps

    def __iter__(self) -> Iterator[Batch]:
        # As a generator, this only runs at the first batch, after the callback has begun the block.
        yield from draw_batches(self._rows, self._weights, self._size, self.max_steps, self._seed)


class BoostingData(LightningDataModule):
    """The rows to boost, and any validation rows.

    Args:
        train_set: A map-style dataset of `(x, y)`.
        val_set: A dataset that picks how many members to keep. Without one, all are kept.
        batch_size: The rows in a step. "auto" grows with the number of rows.
        steps_per_round: The most steps that a member trains for. "auto" grows likewise.
        sample_weight: `[n]`, the weights of the training rows before boosting.
        val_weight: `[n]`, the weights of the validation rows.
        num_workers: As in `DataLoader`.
    """

    def __init__(
        self,
        train_set: Dataset | Rows,
        val_set: Dataset | Rows | None = None,
        *,
        batch_size: int | Auto = "auto",
        steps_per_round: int | Auto = "auto",
        sample_weight: Any = None,
        val_weight: Any = None,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        n_rows = len(train_set)  # type: ignore[arg-type]
        size = default_batch_size(n_rows) if batch_size == "auto" else batch_size
        steps = default_steps(n_rows) if steps_per_round == "auto" else steps_per_round
        check_integer("batch_size", size, least=1)
        check_integer("steps_per_round", steps, least=1)
        self.batch_size, self.steps_per_round = int(size), int(steps)
        reading = self.batch_size, num_workers
        self.train = as_rows(train_set, sample_weight, *reading)
        self.val = None if val_set is None else as_rows(val_set, val_weight, *reading)
        self.loader = RoundLoader(self.train, self.batch_size, self.steps_per_round)

    @classmethod
    def from_datamodule(cls, source: LightningDataModule, **options: Any) -> Self:
        """Take the datasets, batch size and workers of a data module, but not its samplers."""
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

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Batch:
        return Batch(*(upload(tensor, device) for tensor in batch))

    def train_dataloader(self) -> RoundLoader:
        return self.loader
