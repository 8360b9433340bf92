"""The bell curve in the head for outcomes, whose location and width a learner gives."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from gmbtorch.distributions.binning import Floats, LogScale

# The widths of the scales to try, as shares of the outcomes' range. The last is nearly linear.
_WIDTHS = 0.01, 0.03, 0.1, 0.3, 10.0
# The weight of the location's loss. It halves where errors are this many deviations of `y`.
_LOCATION_WEIGHT, _SMALL_ERROR = 30.0, 0.1
_MIN_ERROR = 1e-6


class BellShape(NamedTuple):
    """The constants of a bell.

    Attributes:
        speed: Multiplies the learner's location.
        log_precision: That of an output of zero.
        knee: Further from its centre than this, the bell decays exponentially.
        bump_height: That of the free shape's bumps. Low ones leave more of the work to the bell.
    """

    speed: float
    log_precision: float
    knee: float
    bump_height: float


# A wide start gives nearly the marginal distribution, and a low knee bounds an outlier's pull.
USUAL = BellShape(1, -1.5, 2, 1)
# With heavy tails, that would leave each row a trace of the largest values, which ruins its mean.
FOR_HEAVY_TAILS = BellShape(3, 0.5, 5, 0.3)


class Bell(nn.Module):
    """A bell over K bins, on an axis where the outcomes have about unit variance.

    Args:
        shape: Its constants.
        positions: `[K]`, each bin's place in [0, 1].
        masses: `[K]`, each bin's mass over all rows.
        means: `[K]`, the mean outcome in each bin.
        scale: The centre and width of a `LogScale` to serve as the axis. The `positions` follow the
            sample's ranks, so on them a smooth function has kinks. Without it, they are the axis.
    """

    places: Tensor

    def __init__(
        self,
        shape: BellShape,
        positions: Tensor,
        masses: Tensor,
        means: Tensor,
        scale: Sequence[float] | None,
    ) -> None:
        super().__init__()
        self.shape, self.scale = shape, LogScale(*scale) if scale else None
        places = (positions - 0.5) * math.sqrt(12)
        if self.scale:
            scaled = self.scale.of_tensor(means)
            (centre, spread), (own_centre, own_spread) = (
                _moments(axis, masses) for axis in (places, scaled)
            )
            # A bell that is narrow on the positions' axis must not be wide on this one.
            self.slope = max(
                spread / own_spread, float((places[-1] - places[0]) / (scaled[-1] - scaled[0]))
            )
            self.intercept = centre - self.slope * own_centre
            places = self.intercept + self.slope * scaled
        self.limits = float(places[0]), float(places[-1])
        self.register_buffer("places", places.float(), persistent=False)

    def forward(self, location: Tensor, sharpness: Tensor) -> Tensor:
        """Return the bell's negative log `[..., K]` over the `knee`, from outputs `[..., 1]`."""
        speed, log_precision, knee, _ = self.shape
        precision = (2 * sharpness + log_precision).clamp_max(10).exp()
        offsets = self.places.sub(location, alpha=speed) * precision
        return offsets.hypot(offsets.new_full((), knee))

    def location_loss(self, location: Tensor, y: Tensor) -> Tensor | float:
        """Return the weighted mean absolute error of the `location` `[n, branches]` for `y` `[n]`.

        A density that is a bin or two wide says little about which way to move, and plain
        regression learns such an outcome far better. The weight fades as the errors grow, which
        leaves a noisy outcome to the proper scores.
        """
        if not self.scale:
            return 0.0
        places = (self.intercept + self.slope * self.scale.of_tensor(y)).clamp(*self.limits)
        error = (self.shape.speed * location.float() - places.float()[:, None]).abs().mean()
        size = error.detach().clamp_min(_MIN_ERROR)
        return _LOCATION_WEIGHT / (1 + (size / _SMALL_ERROR).square()) * error / size


def smooth_scale(means: Floats, positions: Floats, masses: Floats) -> LogScale:
    """Return the scale on which the bins' `means` `[K]` are most nearly spaced as `positions`."""
    low, high = float(means[0]), float(means[-1])

    def correlation(scale: LogScale) -> float:
        covariances = np.cov(scale(means), positions, aweights=masses)
        return covariances[0, 1] / np.sqrt(covariances[0, 0])

    scales = [LogScale(end, width * (high - low)) for end in (low, high) for width in _WIDTHS]
    return max(scales, key=correlation)


def _moments(values: Tensor, masses: Tensor) -> tuple[float, float]:
    """Return the mean and the standard deviation of `values` `[K]` with these `masses`."""
    mean = masses @ values
    return float(mean), float((masses @ (values - mean).square()).sqrt())
