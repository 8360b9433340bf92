"""Assess a forecaster by a backtest: its scores, and the sections of its report."""

from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.figure import Figure

from gmbtorch import plots
from gmbtorch.estimators.backtest import Backtest
from gmbtorch.evaluation.assessment import Assessment, Section, importance_section, outcome_sections
from gmbtorch.evaluation.inspection import covariate_importance
from gmbtorch.evaluation.verdict import judge, outcome_faults
from gmbtorch.utils.wording import readable_scores

_SHOWN_ROWS = 10
_MAIN_SCORES = ["WQL", "MASE", "80% coverage", "bias", "RMSE"]
_TEXTS = {
    "service": "What holding each quantile as stock would have done. The service level is the "
    "share of the rows whose demand it met in full. The fill rate is the share of all demand met.",
    "by level": "The scores of the series, and of their totals.",
}


def assess_series(
    backtest: Backtest, table: pd.DataFrame, n_windows: int, hierarchy: Sequence[str] | None = None
) -> Assessment:
    """Assess a forecaster by its `backtest` of the last `n_windows` of the long frame `table`.

    With a `hierarchy`, as `Backtest.by_level` takes it, the totals are scored too.
    """
    details = {"service": backtest.service.T.add_prefix("q").rename_axis(columns=None)}
    if hierarchy is not None:
        details["by level"] = model_scores(backtest.by_level(hierarchy)).T.rename_axis(columns=None)

    def sections() -> Iterator[Section]:
        for name, scores in details.items():
            yield Section(name.capitalize(), _TEXTS[name], readable_scores(scores))
        yield from outcome_sections(backtest.outcomes)
        yield Section(
            "By step", "The model's scores, by steps ahead.", main_scores(backtest.by_step)
        )
        if len(by_series := main_scores(backtest.by_series)) > 1:
            text = "The series that have the highest WQL."
            yield Section("By series", text, by_series.nlargest(_SHOWN_ROWS, "WQL"))
        yield Section("Example forecasts", "The last window.", _last_window(backtest, table))
        yield Section("Hardest rows", "The median's largest errors.", _hardest(backtest))
        if len(rises := covariate_importance(backtest.model, table, n_windows)):
            yield importance_section(rises)

    losses = backtest.window_losses.rename(columns={"seasonal naive": "baseline"})
    losses, faults = (losses * len(losses)).assign(weight=1.0), outcome_faults(backtest.outcomes)
    verdict = judge(losses, "WQL", "the seasonal naive forecast", faults)
    return Assessment(backtest.n_values, backtest.scores, verdict, sections, details=details)


def model_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the model's own columns of a table such as `by_step`, and the naive forecast's WQL."""
    return pd.DataFrame(scores["model"]).assign(**{"naive WQL": scores["seasonal naive", "WQL"]})


def main_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return as many of the `model_scores` as fit on a line."""
    return model_scores(scores)[[*_MAIN_SCORES, "naive WQL"]]


def _hardest(backtest: Backtest) -> pd.DataFrame:
    forecasts, roles = backtest.forecasts, backtest.model.encoder_.roles
    errors = (backtest.outcomes["y"] - forecasts["q0.5"]).abs().nlargest(_SHOWN_ROWS).dropna()
    hardest = forecasts.loc[errors.index].set_index(roles.keys_in(forecasts))
    flags = [roles.censored] if roles.censored in hardest.columns else []
    return hardest[["ahead", roles.target, *flags, "q0.1", "q0.5", "q0.9"]]


def _last_window(backtest: Backtest, table: pd.DataFrame) -> Figure:
    model, forecasts = backtest.model, backtest.forecasts
    roles = model.encoder_.roles
    frame, keys = model.encoder_.read(table, model.absent).frame(roles), roles.keys_in(forecasts)
    # A backtest allows rows to be absent at a cutoff or after it, but predict needs them.
    starts = forecasts.assign(**{roles.time: forecasts["cutoff"]})
    frame = frame.merge(pd.concat([forecasts, starts])[keys].drop_duplicates(), "outer", on=keys)
    future = frame.assign(**frame[roles.future].ffill().bfill()) if roles.future else None
    cutoffs = forecasts["cutoff"].max()
    if roles.id in keys:
        by_series = forecasts.groupby(roles.id, observed=True)["cutoff"].max()
        cutoffs = by_series.reindex(frame[roles.id]).array
    return plots.fan_chart(model, frame[frame[roles.time] <= cutoffs], future, truth=frame)
