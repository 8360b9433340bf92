import pytest
import torch
from gmbtorch.recipes.digits_cnn import SmallCNN
from gmbtorch.recipes.recurrent import Recurrent
from support import QUICK, Tiny, line
from torch import nn

import gmbtorch as gmb
from gmbtorch.learners import LEARNERS

SHAPES = {"seasonal_mlp": {"input_shape": (20, 6), "context": 16, "horizon": 4}}


def broken(change):
    class Broken(nn.Linear):
        def forward(self, x):
            return change(super().forward(x))

    return Broken


@pytest.mark.parametrize(
    ("learner", "arguments"),
    [
        *((learner, SHAPES.get(name, {})) for name, learner in LEARNERS.items()),
        (Tiny, {}),
        (SmallCNN, {"input_shape": (1, 8, 8)}),
        (Recurrent, {"input_shape": (20, 6), "horizon": 4}),
    ],
)
def test_the_packages_own_learners_conform_and_the_check_draws_no_random_number(learner, arguments):
    state = torch.get_rng_state()
    gmb.check_learner(learner, **arguments)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda out: out[:, :3], r"must return \[batch, out_features\]"),
        (lambda out: out.detach(), "no gradient"),
        (lambda out: out - out.mean(0), "must not mix rows"),
        (lambda out: out.squeeze(), r"= \[1, 12\], got \[12\]"),
        (lambda out: out.log(), "not finite"),
        (lambda out: nn.functional.dropout(out), "deterministic in eval mode"),
    ],
)
def test_a_broken_rule_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        gmb.check_learner(broken(change))


def test_a_frozen_pretrained_part_stays_as_it_was_in_every_member():
    backbone = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Dropout(0.5))
    backbone(torch.randn(50, 3))
    backbone.eval().requires_grad_(False)

    def learner(in_features, out_features):
        return nn.Sequential(backbone, nn.BatchNorm1d(16), nn.Linear(16, out_features))

    model = gmb.GeoMedRegressor(learner=learner, **QUICK).fit(*line())
    for member in model.ensemble_.members:
        torch.testing.assert_close(
            member.learner[0].state_dict(), backbone.state_dict(), atol=0, rtol=0
        )
        assert 0 < member.learner[1].num_batches_tracked <= 40
