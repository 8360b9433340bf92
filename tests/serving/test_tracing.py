"""A traced function gives torch's numbers, where the stock exporter would not."""

import numpy as np
import onnxruntime
import pytest
import torch

from gmbtorch.maths.divergences import hellinger
from gmbtorch.maths.geometry import get_geometry
from gmbtorch.serving.graph import Graph
from gmbtorch.serving.tracing import trace

pytestmark = pytest.mark.slow


def in_onnxruntime(function, x):
    graph, expected = Graph(reserved=["x", "y"]), function(x).numpy()
    given = graph.input("x", x.numpy().dtype, x.shape[1:])
    (result,) = graph.call(trace(function, x, what="the function"), given)
    graph.output("y", result, expected.dtype, expected.shape[1:])
    session = onnxruntime.InferenceSession(graph.to_model().SerializeToString())
    return session.run(None, {"x": x.numpy()})[0]


def test_python_numbers_keep_their_float64_digits():
    def function(x):
        results = x + 1e-12, 0.1 - x, x * 0.1, x / 0.3, x.clamp(1e-300, 1 - 1e-9), x > 1 - 1e-14
        return torch.stack([result.double() for result in results], 1)

    x = torch.tensor([0, 1, 1 - 1e-13, 0.7], dtype=torch.float64)
    np.testing.assert_allclose(in_onnxruntime(function, x), function(x), rtol=1e-15)


@pytest.mark.parametrize("n_values", [3, 20])
def test_searchsorted_with_ties_and_values_beyond_the_ends(n_values):
    def function(x):
        values, own = x[:, :n_values].contiguous(), x[:, -8:].abs().cumsum(1)
        shared = torch.tensor([0.0, 1, 1, 4, 7], dtype=x.dtype)
        pairs = [(ordered, right) for ordered in (own, shared) for right in (False, True)]
        return torch.stack([torch.searchsorted(o, values, right=right) for o, right in pairs], 1)

    x = torch.cat([torch.randint(-2, 14, (50, 20)), torch.randint(3, (50, 8))], 1).double()
    np.testing.assert_array_equal(in_onnxruntime(function, x), function(x))


def test_the_hellinger_median_of_more_members_than_classes():
    votes = torch.tensor([0.3, 0.25, 0.2, 0.15, 0.1], dtype=torch.float64)

    def median(points):
        return get_geometry("hellinger").median(points, votes.expand(points.shape[0], -1))

    points = (0.5 * torch.randn(200, 5, 3)).softmax(-1)
    found, expected = torch.from_numpy(in_onnxruntime(median, points)), median(points)
    assert (found - expected).abs().amax(1).quantile(0.99) < 0.002
    # Members that lie nearly on a line leave the objective flat, so there only it can be compared.
    objectives = [hellinger(points, m[:, None]).double() @ votes for m in (found, expected)]
    np.testing.assert_allclose(*objectives, rtol=1e-3)
