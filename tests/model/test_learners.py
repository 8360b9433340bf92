import pytest
import torch
from support import QUICK, line

import gmbtorch as gmb
from gmbtorch.learners import NETWORKS, BranchLinear, ByteDropout, PeriodicMLP


@pytest.mark.parametrize("network", NETWORKS)
def test_every_network_learns_with_distinct_branches_and_reloads(network, tmp_path):
    X, y = line()
    model = gmb.GeoMedRegressor(learner=network, learner_args={"n_branches": 3}, **QUICK).fit(X, y)
    assert model.score(*line(seed=1)) > 0.8
    raw = model.ensemble_.members[0].learner(torch.randn(5, 3))
    assert raw.shape[:2] == (5, 3)
    assert not raw[:, 0].allclose(raw[:, 1])
    model.save(tmp_path)
    assert (gmb.load(tmp_path).predict(X) == model.predict(X)).all()


@pytest.mark.parametrize(
    "arguments", [{"width": 0}, {"n_branches": 0}, {"dropout": 1}, {"activation": "step"}]
)
def test_a_wrong_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        PeriodicMLP(3, 2, **arguments)


@pytest.mark.parametrize(("features", "embedded"), [(3, []), (3, [2]), (600, None)])
def test_any_features_can_go_without_embeddings(features, embedded):
    network = PeriodicMLP(features, 2, embedded=embedded)
    assert network(torch.ones(5, features)).shape == (5, 4, 2)


def test_features_that_are_not_used_have_no_effect():
    network, x = PeriodicMLP(4, 2, used=[3, 1], embedded=[0, 1]).eval(), torch.randn(5, 4)
    torch.nn.init.normal_(network.mlp.layers[-1].weight)
    slopes = torch.autograd.functional.jacobian(lambda x: network(x).sum(), x)
    assert slopes.any(0).tolist() == [False, True, False, True]
    assert network.used[network.embedded].tolist() == [1]


def test_branches_are_separate_linear_layers():
    layer, x = BranchLinear(3, 4, 2), torch.randn(3, 5, 4)
    layer.load_state_dict({"weight": torch.randn(3, 4, 2), "bias": torch.randn(3, 1, 2)})
    expected = [x[b] @ layer.weight[b] + layer.bias[b] for b in range(3)]
    torch.testing.assert_close(layer(x), torch.stack(expected))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_rate_at_every_byte_and_keeps_the_mean(rate):
    layer, x = ByteDropout(rate), torch.ones(50_001, 8)
    dropped = layer(x)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 8, abs=0.012)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert layer.eval()(x).equal(x)
