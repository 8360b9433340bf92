"""The corrections of series' forecasts, by the length and the volatility of their history."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from gmbtorch.distributions.scaled import Scaling
from gmbtorch.targets import Steps


class WindowCorrections(NamedTuple):
    """Corrections at k lengths and g volatilities. Between those they are interpolated.

    Attributes:
        history_lengths: `[k]`, numbers of known values, in order.
        length_sharpness: `[k]`, a further sharpness at each.
        volatilities: `[k, g]`, in order at each length.
        tilt_powers: `[k, g]`, the power of `Steps.tilt` at each.
    """

    history_lengths: Tensor
    length_sharpness: Tensor
    volatilities: Tensor
    tilt_powers: Tensor

    def apply(self, points: Tensor, scaling: Scaling, target: Steps) -> Tensor:
        """Return the corrected `points` `[windows * horizon, d]`."""
        lengths, wanted = self.history_lengths.log(), scaling.n_known[:, 0].log()
        shares = np.stack([np.interp(wanted, lengths, row) for row in np.eye(len(lengths))])
        pairs = zip(self.volatilities, self.tilt_powers, strict=True)
        by_length = np.stack([np.interp(scaling.volatility[:, 0], *pair) for pair in pairs])
        sharpness = points.new_tensor(self.length_sharpness.numpy() @ shares)
        powers = points.new_tensor((shares * by_length).sum(0))
        points = target.sharpen(points, sharpness.repeat_interleave(target.rows_per_input)[:, None])
        return target.tilt(points, scaling, powers[:, None, None])
