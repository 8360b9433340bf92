"""The built-in networks. Each is a small ensemble whose branches share most weights, as in TabM."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gmbtorch.learners.layers import Branches, BranchLinear, ByteDropout, PeriodicEmbedding

_EMBEDDING_SIZE = 4
_MAX_FREQUENCIES = 512  # Over all features.
_TOTAL_BANDWIDTH = 96.0
_GATE_SPEED = 3.0
_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


class MLP(nn.Module):
    """A plain multilayer perceptron, with branches.

    Args:
        width: Units in each hidden layer.
        depth: Hidden layers.
        n_branches: Each has its own scaling of the inputs, and its own output layer.
        dropout: Between the hidden layers.
        input_dropout: Before them.
        activation: "relu", or "silu", which suits a smooth target without noise.

    >>> MLP(in_features=5, out_features=3)(torch.zeros(2, 5)).shape
    torch.Size([2, 4, 3])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        width: int = 128,
        depth: int = 3,
        n_branches: int = 4,
        dropout: float = 0.1,
        input_dropout: float = 0.0,
        activation: str = "relu",
    ) -> None:
        super().__init__()
        if min(width, depth, n_branches) < 1:
            raise ValueError(
                f"width, depth and n_branches must be at least 1, got {width, depth, n_branches}"
            )
        if activation not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(_ACTIVATIONS)}, got {activation!r}")
        self.activation = _ACTIVATIONS[activation]
        self.layers = nn.Sequential(
            ByteDropout(input_dropout),
            Branches(n_branches, in_features),
            nn.Linear(in_features, width),
            *(self.block(width, dropout) for _ in range(depth - 1)),
            self.activation(),
            BranchLinear(n_branches, width, out_features),
        )

    def block(self, width: int, dropout: float) -> nn.Module:
        """A hidden layer after the first."""
        return nn.Sequential(self.activation(), ByteDropout(dropout), nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, in_features]` -> `[batch, n_branches, out_features]`."""
        return self.layers(x).transpose(0, 1)


class ResidualMLP(MLP):
    """An `MLP` whose later layers are normalised residual blocks, so that it can be deep."""

    def block(self, width: int, dropout: float) -> nn.Module:
        return _Residual(
            nn.LayerNorm(width), nn.Linear(width, width), super().block(width, dropout)
        )


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class PeriodicMLP(nn.Module):
    """The default learner: an `MLP` on the features and their embeddings.

    Each feature has a gate, which weight decay closes unless the feature is of use.

    Args:
        used: The features to read, by number; by default all.
        embedded: Which of them to embed; by default all. Indicators gain nothing by it.
        n_frequencies: For each of those; fewer on wide tables.
        bandwidth: Scales the frequencies. They also fall with the number of embedded features,
            since fine detail in many at once would only memorise the rows.

    >>> PeriodicMLP(in_features=5, out_features=3, embedded=[0, 4])(torch.zeros(2, 5)).shape
    torch.Size([2, 4, 3])
    """

    decayed_parameters = ("gate_weight",)
    used: Tensor
    embedded: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        width: int = 128,
        depth: int = 3,
        n_branches: int = 4,
        dropout: float = 0.1,
        input_dropout: float = 0.0,
        activation: str = "relu",
        used: Sequence[int] | None = None,
        embedded: Sequence[int] | None = None,
        n_frequencies: int = 16,
        bandwidth: float = 1.0,
    ) -> None:
        super().__init__()
        used = range(in_features) if used is None else used
        waved = set(used if embedded is None else embedded)
        chosen = [place for place, feature in enumerate(used) if feature in waved]
        self.register_buffer("used", torch.tensor(used, dtype=torch.long), persistent=False)
        self.register_buffer("embedded", torch.tensor(chosen, dtype=torch.long), persistent=False)
        n = max(1, len(chosen))
        n_frequencies = min(n_frequencies, _MAX_FREQUENCIES // n)
        size = min(_EMBEDDING_SIZE, n_frequencies)
        self.embedding = PeriodicEmbedding(
            len(chosen), size, n_frequencies, bandwidth * _TOTAL_BANDWIDTH / n
        )
        self.gate_weight = nn.Parameter(torch.full([len(used)], 1 / _GATE_SPEED))
        n_inputs = len(used) + size * len(chosen)
        self.mlp = MLP(
            n_inputs, out_features, width, depth, n_branches, dropout, input_dropout, activation
        )

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, in_features]` -> `[batch, n_branches, out_features]`."""
        x, gates = x[:, self.used], _GATE_SPEED * self.gate_weight
        embeddings = self.embedding(x[:, self.embedded]) * gates[self.embedded, None]
        return self.mlp(torch.cat([x * gates, embeddings.flatten(1)], dim=1))
