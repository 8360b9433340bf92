"""Open a saved model."""

from typing import Any

import torch

from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.estimators.classifier import GeoMedClassifier
from gmbtorch.estimators.forecaster import GeoMedForecaster
from gmbtorch.estimators.regressor import GeoMedRegressor
from gmbtorch.estimators.simplex import GeoMedSimplexRegressor
from gmbtorch.estimators.vector import GeoMedVectorRegressor
from gmbtorch.learners import LearnerFactory
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.model.storage import model_file, read_model
from gmbtorch.targets import Distributions, Labels, Outcomes, Steps, Vectors
from gmbtorch.utils.files import PathLike

ESTIMATORS: dict[str, type[BoostedEstimator]] = {
    Outcomes.kind: GeoMedRegressor,
    Distributions.kind: GeoMedSimplexRegressor,
    Labels.kind: GeoMedClassifier,
    Vectors.kind: GeoMedVectorRegressor,
    Steps.kind: GeoMedForecaster,
}


def load(
    path: PathLike, learner: LearnerFactory | None = None, device: str | torch.device = "cpu"
) -> Any:
    """The estimator or `BoostedEnsemble` that was saved at `path`.

    Loading runs no pickle and imports nothing that the file names, so a model with a custom
    learner needs that class as `learner`.
    """
    tensors, document = read_model(path)
    try:
        ensemble = BoostedEnsemble.from_saved(tensors, document["ensemble"], learner)
        model: Any = ensemble
        if "estimator" in document:
            estimator = ESTIMATORS[ensemble.target.kind]
            model = estimator.from_saved(ensemble, tensors, document["estimator"])
    except (LookupError, AttributeError, TypeError, RuntimeError, SyntaxError) as error:
        cause = "is damaged" if learner is None else "is damaged, or not of this learner"
        raise ValueError(f"{model_file(path)} {cause}: {error!r}") from error
    ensemble.to(device)
    return model
