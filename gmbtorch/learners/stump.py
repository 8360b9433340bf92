"""The classical weak learner."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad


class Stump(nn.Module):
    """One split on one feature, by weighted least squares; for labels that is Gini impurity."""

    feature: Tensor
    threshold: Tensor
    leaves: Tensor

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.register_buffer("feature", torch.tensor(0))
        self.register_buffer("threshold", torch.tensor(0.0))
        self.register_buffer("leaves", torch.zeros(2, out_features))

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, in_features]` -> `[batch, out_features]`."""
        return self.leaves[(x[:, self.feature] > self.threshold).long()]

    def fit_weighted(self, x: Tensor, y: Tensor, weights: Tensor) -> None:
        """Fit rows `x` `[n, in_features]` to labels `[n]`, or to outputs `[n, out_features]`."""
        is_label, kept = y.ndim == 1, weights > 0
        targets = one_hot(y, self.leaves.shape[1]) if is_label else y
        # The last column is the weight itself, so that one cumulative sum gives both.
        x, weighted = x[kept], (pad(targets, (0, 1), value=1) * weights[:, None])[kept]

        best_gain, sums = -1.0, weighted.sum(0).expand(2, -1)
        for feature, column in enumerate(x.T):
            values, order = column.sort()
            ordered = weighted[order]
            sides = torch.stack([ordered.cumsum(0)[:-1], ordered.flip(0).cumsum(0).flip(0)[1:]])
            gains = (sides[..., :-1].square().sum(-1) / sides[..., -1]).sum(0)
            gains = gains.masked_fill(values.diff() == 0, -1)
            if len(gains) and gains.max() > best_gain:
                cut = int(gains.argmax())
                best_gain, sums = float(gains[cut]), sides[:, cut]
                middle = values[cut : cut + 2].mean()
                self.feature.fill_(feature)
                self.threshold.copy_(middle if middle < values[cut + 1] else values[cut])
        means = sums[:, :-1] / sums[:, -1:]
        self.leaves.copy_((means + 1e-6).log() if is_label else means)
