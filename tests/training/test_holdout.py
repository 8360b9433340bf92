import torch
from lightning import Callback
from support import boost, share_data


def test_folds_are_disjoint_until_the_rows_run_out():
    rows = share_data(validate=False).train
    folds = [rows.fold(k, 0.25, seed=0).inputs for k in range(5)]
    assert torch.cat(folds[:4]).sort().values.equal(torch.arange(200))
    assert folds[4].equal(folds[0])


def test_three_members_never_see_a_fold_and_the_others_learn_from_it():
    seen = [set() for _ in range(6)]

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            seen[trainer.current_epoch].update(batch[2].tolist())

    boost(share_data(validate=False), extra=[Watch()], n_rounds=6, shrinkage=0)
    folds = [share_data().train.fold(k, 0.1, seed=0).inputs for k in range(2)]
    for member, rows in enumerate(seen):
        assert set(range(200)) - rows == set(folds[member // 3].tolist())
