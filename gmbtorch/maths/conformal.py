"""Split conformal prediction."""

import math

from torch import Tensor


def conformal_quantile(scores: Tensor, coverage: float) -> float:
    """Return a threshold that a new score stays at or below with probability at least `coverage`.

    The guarantee holds on average over the calibration `scores` `[n]`, provided that the new score
    is exchangeable with them.
    """
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be between 0 and 1, got {coverage}")
    # The slack keeps a product such as 20 * 0.95 from being rounded up past a whole number.
    rank = max(1, math.ceil((len(scores) + 1) * coverage - 1e-9))
    if rank > len(scores):
        needed = math.ceil(coverage / (1 - coverage) - 1e-9)
        raise ValueError(
            f"a coverage of {coverage} needs at least {needed} conformal rows, got {len(scores)}"
        )
    return float(scores.kthvalue(rank).values)
