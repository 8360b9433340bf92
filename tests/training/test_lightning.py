import signal
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.datasets import load_digits
from support import Interrupt, NoTraining, Tiny, boost, new_trainer, share_data, shares
from torch import nn
from torch.utils.data import TensorDataset

import gmbtorch as gmb


class SmallCNN(nn.Sequential):
    def __init__(self, in_features, out_features):
        layers = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(out_features)
        super().__init__(*layers)


def assert_same_run(one, other):
    assert one.history == other.history
    torch.testing.assert_close(
        one.ensemble.state_dict(), other.ensemble.state_dict(), atol=0, rtol=0
    )


def test_a_users_module_and_dataset_train_save_and_load(tmp_path):
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
    rows = list(zip(images, digits.target.tolist(), strict=True))
    data = gmb.BoostingData(rows[:1200], rows[1200:1500], steps_per_round=60)
    booster = boost(data, SmallCNN, gmb.targets.Labels(n_classes=10), n_rounds=3)
    probabilities = booster.ensemble(images[1500:])
    assert (probabilities.argmax(1).numpy() == digits.target[1500:]).mean() > 0.85
    booster.ensemble.save(tmp_path)
    assert gmb.load(tmp_path, learner=SmallCNN)(images[1500:]).equal(probabilities)


@pytest.mark.parametrize("options", [{}, {"start": "warm"}, {"surrogate": "hinge"}])
def test_a_resumed_run_is_bit_identical(tmp_path, options):
    path = tmp_path / "last.ckpt"
    with pytest.raises(InterruptedError):
        boost(checkpoint=path, extra=[Interrupt(in_round=3)], **options)
    resumed = boost(checkpoint=path, ckpt_path=path, **options)
    assert_same_run(resumed, boost(**options))
    assert_same_run(resumed, boost(ckpt_path=path, extra=[NoTraining()], **options))


def test_resumes_from_lightnings_checkpoint_of_a_round_that_ended_early(tmp_path):
    def noisy():
        rows = TensorDataset(
            *torch.rand(2, 100, 4, generator=torch.Generator().manual_seed(0)).mul(4).softmax(-1)
        )
        return gmb.BoostingData(rows, steps_per_round=200)

    options = {"learner": "periodic_mlp", "n_rounds": 3, "holdout": 0.3}
    saver = ModelCheckpoint(tmp_path, filename="{epoch}", save_top_k=-1)
    whole = boost(noisy(), extra=[saver], trainer={"enable_checkpointing": True}, **options)
    assert whole.history[0]["train_steps"] < 200
    assert_same_run(whole, boost(noisy(), ckpt_path=tmp_path / "epoch=0.ckpt", **options))


def test_a_checkpoint_from_within_a_round_is_refused(tmp_path):
    saver = ModelCheckpoint(tmp_path, filename="step", every_n_train_steps=30)
    boost(extra=[saver], trainer={"enable_checkpointing": True}, n_rounds=1, holdout=0)
    with pytest.raises(ValueError, match="within a round"):
        boost(ckpt_path=tmp_path / "step.ckpt")


@pytest.mark.parametrize("start", ["fresh", "warm"])
def test_each_round_starts_with_a_new_optimiser(start):
    seen = []

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            if batch_idx == 0:
                assert not trainer.optimizers[0].state
                assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
                seen.append(module.learner[0].weight.clone())

    booster = boost(start=start, extra=[Watch()], n_rounds=2, monitor=None)
    assert seen[1].equal(booster.ensemble.members[0].learner[0].weight) == (start == "warm")
    assert not seen[1].equal(seen[0])


def test_a_head_start_lengthens_the_first_round_and_warm_rounds_take_their_share_of_the_rate():
    rates = [[], [], []]

    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            rates[trainer.current_epoch].append(trainer.optimizers[0].param_groups[0]["lr"])

    boost(start="warm", head_start=3, warm_rate=0.1, n_rounds=3, holdout=0, extra=[Watch()])
    assert [len(one) for one in rates] == [120, 40, 40]
    assert [max(one) for one in rates] == pytest.approx([0.03, 0.003, 0.003])
    assert [one[-1] for one in rates] == [0, 0, 0]


def test_loggers_and_early_stopping_see_each_round(tmp_path):
    logger = CSVLogger(tmp_path)
    stopper = EarlyStopping("boost/validation_score", min_delta=10, patience=1)
    booster = boost(extra=[stopper], trainer={"logger": logger, "log_every_n_steps": 1})
    assert booster.stop_reason == "the trainer stopped after 2 rounds"
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")["boost/epsilon"].dropna()
    assert logged.tolist() == pytest.approx([r["epsilon"] for r in booster.history])


def test_a_subclass_can_change_the_optimiser():
    class WithSGD(gmb.BoostingModule):
        def configure_optimizers(self):
            return torch.optim.SGD(self.learner.parameters(), lr=0.5, momentum=0.9)

    booster = gmb.GeoMedBoost(n_rounds=2)
    new_trainer(booster).fit(
        WithSGD(Tiny, target=gmb.targets.Distributions(4)), datamodule=share_data()
    )
    assert booster.history[-1]["mean_divergence"] < 0.2


def test_members_stay_frozen_inside_a_model_that_trains():
    ensemble, x = boost().ensemble, torch.randn(8, 3)
    before = ensemble(x)
    assert nn.Sequential(ensemble).train()(x).equal(before)
    assert not any(parameter.requires_grad for parameter in ensemble.parameters())


def test_a_factory_that_reuses_a_module_still_gives_separate_members():
    shared = Tiny(3, 4)
    first, second = boost(learner=lambda **_: shared, n_rounds=2).ensemble.members
    assert not first.learner[0].weight.equal(second.learner[0].weight)


def test_a_memory_mapped_dataset_is_only_ever_read_a_batch_at_a_time(tmp_path):
    X, P = shares(2000)
    np.save(tmp_path / "x.npy", X.astype(np.float32))
    alive, most = weakref.WeakValueDictionary(), 0

    class Mapped(torch.utils.data.Dataset):
        x = np.load(tmp_path / "x.npy", mmap_mode="r")

        def __len__(self):
            return len(self.x)

        def __getitem__(self, row):
            return torch.tensor(self.x[row]), P[row]

    class Watched(Tiny):
        def forward(self, x):
            nonlocal most
            alive[id(x)] = x
            most = max(most, sum(map(len, alive.values())))
            return super().forward(x)

    mapped = boost(gmb.BoostingData(Mapped(), batch_size=50, steps_per_round=40), Watched)
    assert most <= 150
    assert mapped.history[-1]["mean_divergence"] < 0.2


def test_stored_validation_points_keep_to_their_budget(monkeypatch):
    monkeypatch.setattr("gmbtorch.boosting.booster._MAX_STORED_NUMBERS", 500)
    booster = boost(patience=None)
    stored = [member.validation_points for member in booster.booster.members]
    assert 400 < sum(points.numel() for points in stored) <= 500
    assert booster.history[-1]["validation_score"] < 0.2


def test_mixed_precision_trains():
    booster = boost(trainer={"precision": "bf16-mixed"}, n_rounds=2)
    assert booster.history[-1]["mean_divergence"] < 0.2


class Unsaveable(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)
        self.shift = torch.randn(out_features)

    def forward(self, x):
        return super().forward(x) + self.shift


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"learner": Unsaveable}, "register its random tensors as buffers"),
        (
            {"learner": lambda **_: nn.Linear(9, 4)},
            r"fails on torch.float32 inputs of shape \[3, 3\]",
        ),
        ({"target": gmb.targets.Distributions(5)}, r"y must be \[n, 5\]"),
        ({"target": gmb.targets.Labels(4)}, "one label a row"),
        ({"data": gmb.BoostingData([torch.ones(3)])}, r"a pair \(x, y\)"),
        ({"data": gmb.BoostingData([(torch.tensor([torch.inf]), 0)])}, "inputs must be finite"),
    ],
)
def test_bad_input_is_refused_before_training(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        boost(extra=[NoTraining()], **arguments)


def test_rows_are_drawn_in_proportion_to_their_weight():
    rows = TensorDataset(torch.arange(8.0)[:, None], torch.zeros(8))

    def drawn(weights):
        data = gmb.BoostingData(rows, batch_size=4, steps_per_round=200, sample_weight=weights)
        x, _, index = map(torch.cat, zip(*data.train_dataloader(), strict=True))
        assert x[:, 0].equal(index.float())
        return index.bincount(minlength=8).tolist()

    assert drawn(None) == [100] * 8
    assert drawn([0, 5, 0, 1, 1, 1, 0, 0]) == pytest.approx(
        [0, 500, 0, 100, 100, 100, 0, 0], rel=0.1
    )
