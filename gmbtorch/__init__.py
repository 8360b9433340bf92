"""Boosted neural conditional densities, joined by geometric medians.

Names are imported on first use, so that forecasting never waits for Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gmbtorch import datasets as datasets
    from gmbtorch import learners as learners
    from gmbtorch import plots as plots
    from gmbtorch import targets as targets
    from gmbtorch.boosting.booster import NoUsableMemberError as NoUsableMemberError
    from gmbtorch.distributions.binned import BinnedDistribution as BinnedDistribution
    from gmbtorch.distributions.bins import Bins as Bins
    from gmbtorch.estimators.classifier import GeoMedClassifier as GeoMedClassifier
    from gmbtorch.estimators.forecaster import GeoMedForecaster as GeoMedForecaster
    from gmbtorch.estimators.loading import load as load
    from gmbtorch.estimators.regressor import GeoMedRegressor as GeoMedRegressor
    from gmbtorch.estimators.simplex import GeoMedSimplexRegressor as GeoMedSimplexRegressor
    from gmbtorch.estimators.vector import GeoMedVectorRegressor as GeoMedVectorRegressor
    from gmbtorch.evaluation import inspection as inspection
    from gmbtorch.evaluation import metrics as metrics
    from gmbtorch.maths import divergences as divergences
    from gmbtorch.maths import surrogates as surrogates
    from gmbtorch.maths.boostability import alpha_from_beta as alpha_from_beta
    from gmbtorch.maths.boostability import beta_from_alpha as beta_from_alpha
    from gmbtorch.maths.certificate import Certificate as Certificate
    from gmbtorch.maths.median import GeometricMedian as GeometricMedian
    from gmbtorch.maths.median import geometric_median as geometric_median
    from gmbtorch.members.conformance import check_learner as check_learner
    from gmbtorch.model.ensemble import BoostedEnsemble as BoostedEnsemble
    from gmbtorch.training.callback import GeoMedBoost as GeoMedBoost
    from gmbtorch.training.data import BoostingData as BoostingData
    from gmbtorch.training.module import BoostingModule as BoostingModule

_HOMES = {
    "BinnedDistribution": "distributions.binned",
    "Bins": "distributions.bins",
    "BoostedEnsemble": "model.ensemble",
    "BoostingData": "training.data",
    "BoostingModule": "training.module",
    "Certificate": "maths.certificate",
    "GeoMedBoost": "training.callback",
    "GeoMedClassifier": "estimators.classifier",
    "GeoMedForecaster": "estimators.forecaster",
    "GeoMedRegressor": "estimators.regressor",
    "GeoMedSimplexRegressor": "estimators.simplex",
    "GeoMedVectorRegressor": "estimators.vector",
    "GeometricMedian": "maths.median",
    "NoUsableMemberError": "boosting.booster",
    "alpha_from_beta": "maths.boostability",
    "beta_from_alpha": "maths.boostability",
    "check_learner": "members.conformance",
    "datasets": "datasets",
    "divergences": "maths.divergences",
    "geometric_median": "maths.median",
    "inspection": "evaluation.inspection",
    "learners": "learners",
    "load": "estimators.loading",
    "metrics": "evaluation.metrics",
    "plots": "plots",
    "surrogates": "maths.surrogates",
    "targets": "targets",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(f"{__name__}.{_HOMES[name]}")
    return home if home.__name__.endswith(f".{name}") else getattr(home, name)


def __dir__() -> list[str]:
    return __all__
