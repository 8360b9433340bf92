import numpy as np
import pytest
import torch

from gmbtorch.maths.outliers import fences

LAWS = ["normal", "exponential", "lognormal", "standard_cauchy"]


@pytest.mark.parametrize("law", LAWS)
def test_the_extremes_of_a_true_law_are_seldom_wild(law):
    samples = torch.from_numpy(getattr(np.random.default_rng(0), law)(size=(300, 500)))
    assert sum(fences(y) != (y.min(), y.max()) for y in samples) / len(samples) < 0.02


@pytest.mark.parametrize("count", [1, 3, 15])
def test_a_few_values_far_beyond_the_rest_are_wild(count):
    y = torch.from_numpy(np.random.default_rng(0).normal(50, 10, 20_000))
    wild = torch.cat([y, y.new_full([count], 5000), y.new_tensor([-999])])
    assert fences(wild) == (y.min(), y.max())
