"""Boosted neural conditional densities, joined by geometric medians.

Names are imported on first use, so that forecasting never waits for Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gmbtorch import plots as plots
    from gmbtorch.estimators import inspection as inspection
    from gmbtorch.estimators.classifier import GeoMedClassifier as GeoMedClassifier
    from gmbtorch.estimators.forecaster import GeoMedForecaster as GeoMedForecaster
    from gmbtorch.estimators.loading import load as load
    from gmbtorch.estimators.regressor import GeoMedRegressor as GeoMedRegressor
    from gmbtorch.estimators.simplex import GeoMedSimplexRegressor as GeoMedSimplexRegressor
    from gmbtorch.estimators.vector import GeoMedVectorRegressor as GeoMedVectorRegressor
    from gmbtorch.maths import divergences as divergences
    from gmbtorch.maths import surrogates as surrogates
    from gmbtorch.maths.boostability import alpha_from_beta as alpha_from_beta
    from gmbtorch.maths.boostability import beta_from_alpha as beta_from_alpha
    from gmbtorch.maths.certificate import Certificate as Certificate
    from gmbtorch.maths.median import GeometricMedian as GeometricMedian
    from gmbtorch.maths.median import geometric_median as geometric_median
    from gmbtorch.model import learners as learners
    from gmbtorch.model import metrics as metrics
    from gmbtorch.model import targets as targets
    from gmbtorch.model.bins import Bins as Bins
    from gmbtorch.model.conformance import check_learner as check_learner
    from gmbtorch.model.distribution import BinnedDistribution as BinnedDistribution
    from gmbtorch.model.ensemble import BoostedEnsemble as BoostedEnsemble
    from gmbtorch.training.callback import GeoMedBoost as GeoMedBoost
    from gmbtorch.training.data import BoostingData as BoostingData
    from gmbtorch.training.module import BoostingModule as BoostingModule
    from gmbtorch.training.rounds import NoUsableMemberError as NoUsableMemberError

_HOMES = {
    "BinnedDistribution": "model.distribution",
    "Bins": "model.bins",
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
    "NoUsableMemberError": "training.rounds",
    "alpha_from_beta": "maths.boostability",
    "beta_from_alpha": "maths.boostability",
    "check_learner": "model.conformance",
    "divergences": "maths.divergences",
    "geometric_median": "maths.median",
    "inspection": "estimators.inspection",
    "learners": "model.learners",
    "load": "estimators.loading",
    "metrics": "model.metrics",
    "plots": "plots",
    "surrogates": "maths.surrogates",
    "targets": "model.targets",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(f"{__name__}.{_HOMES[name]}")
    return home if home.__name__.endswith(f".{name}") else getattr(home, name)


def __dir__() -> list[str]:
    return __all__
