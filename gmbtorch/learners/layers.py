"""The layers of the built-in networks."""

import math

import torch
from torch import Tensor, nn


class PeriodicEmbedding(nn.Module):
    """Each feature as `size` learned mixtures of its own sine waves, which resolve sharp steps.

    Frequencies start spread over a decade below `bandwidth`, in radians per standard deviation.
    """

    decayed_parameters = ("weight",)

    def __init__(self, n_features: int, size: int, n_frequencies: int, bandwidth: float) -> None:
        super().__init__()
        waves = (n_features, 1, n_frequencies)
        scales = bandwidth * torch.logspace(-1, 0, n_frequencies)
        self.frequencies = nn.Parameter(torch.randn(waves) * scales)
        self.phases = nn.Parameter(torch.rand(waves) * math.tau)
        mixtures = torch.randn(n_features, n_frequencies, size)
        self.weight = nn.Parameter(mixtures / math.sqrt(max(1, n_frequencies)))

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, features]` -> `[batch, features, size]`."""
        waves = torch.addcmul(self.phases, x.T[..., None], self.frequencies).sin()
        return (waves @ self.weight).transpose(0, 1)


class Branches(nn.Module):
    """A copy of the features for each branch, with learned scales that start as random signs."""

    decayed_parameters = ()

    def __init__(self, n_branches: int, n_features: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.randint(2, (n_branches, 1, n_features)) * 2.0 - 1)

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, features]` -> `[branches, batch, features]`."""
        return x * self.scales


class BranchLinear(nn.Module):
    """A linear layer for each branch of an ensemble, in one batched product. It starts at zero."""

    def __init__(self, n_branches: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_branches, in_features, out_features))
        self.bias = nn.Parameter(torch.zeros(n_branches, 1, out_features))

    def forward(self, x: Tensor) -> Tensor:
        """`[branches, batch, in_features]` -> `[branches, batch, out_features]`."""
        return torch.baddbmm(self.bias, x, self.weight)


class ByteDropout(nn.Module):
    """Dropout at a `rate` rounded to 256ths.

    It gets eight decisions from each random number. On a CPU, `nn.Dropout` takes longer than the
    matrix product before it.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise ValueError(f"dropout must be in [0, 1), got {rate!r}")
        self.dropped = min(round(256 * rate), 255)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.dropped):
            return x
        words = x.new_empty(math.ceil(x.numel() / 8), dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: x.numel()].view(x.shape).to(x.dtype)
        kept = draws.sub_(self.dropped - 1).clamp_(0, 1)
        return x * kept.mul_(256 / (256 - self.dropped))

    def extra_repr(self) -> str:
        return f"{self.dropped}/256"
