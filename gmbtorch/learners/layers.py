"""The layers of the built-in networks."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

_MIN_ONEDNN_PRODUCTS = 2**22  # With fewer multiplications, changing the layout costs more.


class PeriodicEmbedding(nn.Module):
    """Embeds each feature as learned mixtures of sine waves, which help to fit sharp steps.

    Args:
        n_features: The number of input features. Each has its own waves.
        size: The number of mixtures, and so of outputs, for each feature.
        n_frequencies: The number of waves for each feature.
        bandwidth: The scale of the initial frequencies, in radians per standard deviation of a
            standardised feature. They are drawn from normal distributions whose scales run from
            `bandwidth / 10` to `bandwidth`.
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
        """Map `[batch, features]` to `[batch, features, size]`."""
        waves = torch.addcmul(self.phases, x.T[..., None], self.frequencies).sin()
        return (waves @ self.weight).transpose(0, 1)


class Dense(nn.Linear):
    """An `nn.Linear` that multiplies large batches with oneDNN on a CPU.

    Torch's default library leaves half the width of AMD's vector units unused.
    """

    def forward(self, x: Tensor) -> Tensor:
        is_plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
        if not (is_plain and x.is_cpu and x.dtype == torch.float32 and _has_onednn()):
            return super().forward(x)
        if x.numel() * self.out_features < _MIN_ONEDNN_PRODUCTS:
            return super().forward(x)
        return super().forward(x.to_mkldnn()).to_dense()


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


class Branches(nn.Module):
    """Copies the features for each branch of an ensemble, and multiplies them by learned scales.

    The scales start as random signs.

    Args:
        n_branches: The number of copies.
        n_features: The number of input features.
    """

    decayed_parameters = ()

    def __init__(self, n_branches: int, n_features: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.randint(2, (n_branches, 1, n_features)) * 2.0 - 1)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[batch, features]` to `[branches, batch, features]`."""
        return x * self.scales


class BranchLinear(nn.Module):
    """A separate linear layer for each branch of an ensemble, computed in one batched product.

    The weights and biases start at zero.

    Args:
        n_branches: The number of branches.
        in_features: The number of inputs to each branch.
        out_features: The number of outputs from each branch.
    """

    def __init__(self, n_branches: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_branches, in_features, out_features))
        self.bias = nn.Parameter(torch.zeros(n_branches, 1, out_features))

    def forward(self, x: Tensor) -> Tensor:
        """Map `[branches, batch, in_features]` to `[branches, batch, out_features]`."""
        return torch.baddbmm(self.bias, x, self.weight)


class ByteDropout(nn.Module):
    """A faster dropout that uses one random byte for each element.

    Each 64-bit random number decides eight elements. This matters on a CPU, where `nn.Dropout`
    takes longer than the matrix product before it.

    Args:
        rate: The probability of dropping an element. It is rounded to a multiple of 1/256.

    Attributes:
        generator: The source of the bytes on a CPU. By default it is torch's global one.
    """

    generator: torch.Generator | None = None

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise ValueError(f"dropout must be in [0, 1), got {rate!r}")
        self.dropped = min(round(256 * rate), 255)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.dropped):
            return x
        if not x.is_cpu:
            return dropout(x, self.dropped / 256)
        words = x.new_empty(math.ceil(x.numel() / 8), dtype=torch.int64)
        words.random_(-(2**63), None, generator=self.generator)
        draws = words.view(torch.uint8)[: x.numel()].view(x.shape).to(x.dtype)
        kept = draws.sub_(self.dropped - 1).clamp_(0, 1)
        return x * kept.mul_(256 / (256 - self.dropped))

    def extra_repr(self) -> str:
        return f"{self.dropped}/256"
