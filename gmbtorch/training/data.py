"""The data module, and the default sizes of batches and rounds."""

from typing import Any, Literal, Self

from lightning import LightningDataModule
from torch.utils.data import Dataset, default_collate

from gmbtorch.training.batches import RoundBatches
from gmbtorch.training.rows import Rows
from gmbtorch.utils.checks import check_integer


def default_batch_size(n_rows: int) -> int:
    return 128 if n_rows < 2000 else 256 if n_rows < 100_000 else 512


def default_steps(n_rows: int) -> int:
    return round(18 * max(n_rows, 800) ** 0.4)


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

    def train_dataloader(self) -> RoundBatches:
        return self.batches
