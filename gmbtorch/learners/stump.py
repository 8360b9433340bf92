"""The decision stump, the classical weak learner."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad


class Stump(nn.Module):
    """A decision stump: one split on one feature, chosen by weighted least squares.

    For class labels, this criterion is the same as Gini impurity.

    Args:
        in_features: The number of input features. It is unused, but every learner must accept it.
        out_features: The number of outputs, or of classes.
    """

    feature: Tensor
    threshold: Tensor
    leaves: Tensor

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.register_buffer("feature", torch.tensor(0))
        self.register_buffer("threshold", torch.tensor(0.0))
        self.register_buffer("leaves", torch.zeros(2, out_features))

    def forward(self, x: Tensor) -> Tensor:
        """Map `[batch, in_features]` to `[batch, out_features]`."""
        return self.leaves[(x[:, self.feature] > self.threshold).long()]

    def fit_weighted(self, x: Tensor, y: Tensor, weights: Tensor) -> None:
        """Find the best split, and set the outputs of both leaves.

        Args:
            x: The inputs, `[n, in_features]`.
            y: Class labels `[n]`, or regression targets `[n, out_features]`. For labels, the leaves
                hold log probabilities.
            weights: The weights of the rows, `[n]`.
        """
        is_label, kept = y.ndim == 1, weights > 0
        targets = one_hot(y, self.leaves.shape[1]) if is_label else y
        # The weight is appended as a column, so one cumulative sum covers targets and weights.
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
