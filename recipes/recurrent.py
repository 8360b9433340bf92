"""A learner of one's own for series. recurrent.yaml trains it."""

from torch import Tensor, nn


class Recurrent(nn.Module):
    """A GRU reads the window, and one layer forecasts each step from the GRU's state there."""

    def __init__(self, in_features: int, out_features: int, horizon: int, width: int = 48) -> None:
        super().__init__()
        self.horizon = horizon
        self.gru = nn.GRU(in_features, width, batch_first=True)
        self.head = nn.Linear(width, out_features // horizon)

    def forward(self, x: Tensor) -> Tensor:
        """`[batch, context + horizon, in_features]` -> `[batch, out_features]`."""
        states, _ = self.gru(x)
        return self.head(states[:, -self.horizon :]).flatten(1)
