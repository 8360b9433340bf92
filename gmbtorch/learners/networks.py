"""The built-in networks. Each is a small ensemble whose branches share most weights, as in TabM."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gmbtorch.learners.layers import Branches, BranchLinear, ByteDropout, Dense, PeriodicEmbedding

_EMBEDDING_SIZE = 4
_MAX_FREQUENCIES = 512  # The limit on the total over all embedded features.
_TOTAL_BANDWIDTH = 96.0  # It is divided equally among the embedded features.
_GATE_SPEED = 3.0  # A gate is its parameter times this factor, so it learns that much faster.
_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


class MLP(nn.Module):
    """A multilayer perceptron with several branches that share the hidden layers.

    Args:
        in_features: The number of input features.
        out_features: The number of outputs from each branch.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
        n_branches: The number of branches. Each has its own input scales and output layer.
        dropout: The dropout rate between hidden layers.
        input_dropout: The dropout rate on the inputs.
        activation: "relu" or "silu". "silu" suits a smooth target without noise.

    Examples:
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
            Dense(in_features, width),
            *(self.block(width, dropout) for _ in range(depth - 1)),
            self.activation(),
            BranchLinear(n_branches, width, out_features),
        )

    def block(self, width: int, dropout: float) -> nn.Module:
        """Build one of the hidden layers that follow the first."""
        return nn.Sequential(self.activation(), ByteDropout(dropout), Dense(width, width))

    def forward(self, x: Tensor) -> Tensor:
        """Map `[batch, in_features]` to `[batch, n_branches, out_features]`."""
        return self.layers(x).transpose(0, 1)


class ResidualMLP(MLP):
    """An `MLP` with residual blocks and layer normalisation, which let it be deeper.

    Every hidden layer after the first is a residual block. The arguments are those of `MLP`.
    """

    def block(self, width: int, dropout: float) -> nn.Module:
        return _Residual(nn.LayerNorm(width), Dense(width, width), super().block(width, dropout))


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class PeriodicMLP(nn.Module):
    """The default learner: an `MLP` on the features and their periodic embeddings.

    Each feature is multiplied by a learned gate. Weight decay shrinks the gate towards zero unless
    the feature is useful.

    Args:
        in_features: The number of input features.
        out_features: The number of outputs from each branch.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
        n_branches: The number of branches. Each has its own input scales and output layer.
        dropout: The dropout rate between hidden layers.
        input_dropout: The dropout rate on the gated features and embeddings.
        activation: "relu" or "silu". "silu" suits a smooth target without noise.
        used: The indices of the input features to use. By default all are used.
        embedded: The indices of the input features to embed. By default all used features are
            embedded. Binary features gain nothing from an embedding.
        n_frequencies: The number of sine waves for each embedded feature. It is reduced if the
            total over all features would exceed 512.
        bandwidth: A multiplier for the initial frequencies. They are also divided by the number of
            embedded features, since fine detail in many features would only memorise the rows.

    Examples:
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
        """Map `[batch, in_features]` to `[batch, n_branches, out_features]`."""
        x, gates = x.index_select(1, self.used), _GATE_SPEED * self.gate_weight
        embeddings = self.embedding(x.index_select(1, self.embedded))
        embeddings = embeddings * gates.index_select(0, self.embedded)[:, None]
        return self.mlp(torch.cat([x * gates, embeddings.flatten(1)], dim=1))
