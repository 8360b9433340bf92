"""Boost a small CNN on images with a plain Lightning trainer.

Run it with `python -m gmbtorch.recipes.digits_cnn`. The handwritten digits come from Alpaydin and
Kaynak, through the UCI repository, as bundled with scikit-learn.
"""

import lightning
import torch
from jsonargparse import auto_cli
from lightning.pytorch.loggers import CSVLogger
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import gmbtorch as gmb


class SmallCNN(nn.Sequential):
    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(
            nn.Conv2d(1, 16, 3),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.LazyLinear(out_features),
        )


class Digits(lightning.LightningDataModule):
    """An ordinary Lightning data module, with no code specific to boosting."""

    def setup(self, stage: str) -> None:
        pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
        rows = TensorDataset(pixels.float().view(-1, 1, 8, 8) / 16, labels)
        generator = torch.Generator().manual_seed(0)
        self.train, self.val, self.test = random_split(rows, [0.7, 0.1, 0.2], generator)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train, batch_size=64)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val, batch_size=64)


def main(out: str = "runs/digits_cnn", n_rounds: int = 5, steps_per_round: int = 300) -> None:
    """Train, save the ensemble in `out`, load it again, and score it on the test images."""
    digits = Digits()
    data = gmb.BoostingData.from_datamodule(digits, steps_per_round=steps_per_round)
    module = gmb.BoostingModule(SmallCNN, target=gmb.targets.Labels(n_classes=10))
    booster = gmb.GeoMedBoost(n_rounds=n_rounds, shrinkage=0.25, random_state=0)
    trainer = lightning.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",  # Apple's MPS lacks float64.
        callbacks=[booster],
        max_epochs=-1,
        logger=CSVLogger(out),
        enable_checkpointing=False,
    )
    trainer.fit(module, datamodule=data)
    booster.ensemble.save(out)

    images, labels = next(iter(DataLoader(digits.test, batch_size=len(digits.test))))
    probabilities = gmb.load(out, learner=SmallCNN)(images)
    print(f"Test accuracy: {(probabilities.argmax(1) == labels).float().mean():.3f}")


if __name__ == "__main__":
    auto_cli(main)
