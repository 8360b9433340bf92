"""An example of a custom learner for time series. The recipe recurrent.yaml trains it."""

from torch import Tensor, nn


class Recurrent(nn.Module):
    """A GRU that reads the window, and a linear layer that forecasts each step from its state."""

    def __init__(self, in_features: int, out_features: int, horizon: int, width: int = 48) -> None:
        super().__init__()
        self.horizon = horizon
        self.gru = nn.GRU(in_features, width, batch_first=True)
        self.head = nn.Linear(width, out_features // horizon)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[batch, context + horizon, in_features]` to `[batch, out_features]`."""
        states, _ = self.gru(x)
        return self.head(states[:, -self.horizon :]).flatten(1)
