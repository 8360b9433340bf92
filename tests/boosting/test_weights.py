"""Weight decay and weight averaging."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import gmbtorch as gmb
from gmbtorch.boosting.averaging import WeightAverage


def decayed_names(learner):
    module = gmb.BoostingModule(target=gmb.targets.Labels(2), weight_decay=0.5)
    module.learner = learner
    module.trainer = SimpleNamespace(datamodule=gmb.BoostingData([(torch.ones(1), 0)]))
    groups = module.configure_optimizers()["optimizer"].param_groups
    decayed = {id(p) for group in groups if group["weight_decay"] for p in group["params"]}
    return {name for name, parameter in learner.named_parameters() if id(parameter) in decayed}


@pytest.mark.parametrize(
    ("learner", "matrices"),
    [
        (nn.GRU(3, 4), {"weight_ih_l0", "weight_hh_l0"}),
        (nn.Sequential(nn.Conv1d(1, 1, 3), nn.BatchNorm1d(1), nn.LayerNorm([2, 3])), {"0.weight"}),
        (nn.MultiheadAttention(4, 2, add_bias_kv=True), {"in_proj_weight", "out_proj.weight"}),
        (
            gmb.learners.PeriodicMLP(3, 2, depth=1),
            {"gate_weight", "embedding.weight", "mlp.layers.2.weight", "mlp.layers.4.weight"},
        ),
    ],
    ids=["GRU", "norms", "attention", "built in"],
)
def test_matrices_decay_and_gains_and_biases_do_not(learner, matrices):
    assert decayed_names(learner) == matrices


def test_the_average_is_of_the_recent_weights_and_is_only_lent():
    layer, values = nn.Linear(1, 1), [3.0, 5.0, 10.0, 2.0]
    average = WeightAverage(layer, span=3)
    for value in values:
        nn.init.constant_(layer.weight, value)
        average.update()
    with average.applied():
        assert layer.weight.item() == pytest.approx(np.mean(values[:3]) * 2 / 3 + values[3] / 3)
    assert layer.weight.item() == values[3]
