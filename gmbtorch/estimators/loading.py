"""Open a saved model."""

from typing import Any

import torch

from gmbtorch.estimators.base import ESTIMATORS, BoostedEstimator
from gmbtorch.members.spec import Learners
from gmbtorch.model.migration import migrate
from gmbtorch.model.predictor import Predictor
from gmbtorch.model.storage import model_file, read_model
from gmbtorch.pretrained import Pretrained
from gmbtorch.targets import Target
from gmbtorch.utils.files import PathLike


def load(
    path: PathLike,
    learner: Learners | None = None,
    device: str | torch.device = "cpu",
    pretrained: Pretrained | None = None,
) -> Any:
    """Return the estimator or the `BoostedEnsemble` that was saved.

    Loading runs no pickle, and neither imports nor downloads anything that the file names.

    Args:
        path: The folder that was given to `save`, or the safetensors file in it.
        learner: The class of the model's custom learner, or a list if it has several.
        device: Where the ensemble runs.
        pretrained: A forecaster's own pretrained function, or a new folder or name for its weights.
    """
    contents = read_model(path)
    try:
        tensors, document = migrate(*contents)
        predictor = Predictor.from_saved(tensors, document, learner)
        model: Any = predictor.ensemble
        if "estimator" in document:
            estimator = _estimator_of(predictor.ensemble.target)
            model = estimator._from_saved(predictor, tensors, document["estimator"])
    except (LookupError, AttributeError, TypeError, RuntimeError, SyntaxError) as error:
        cause = "is damaged" if learner is None else "is damaged, or not of this learner"
        raise ValueError(f"{model_file(path)} {cause}: {error!r}") from error
    if "estimator" in document:
        model._restore_pretrained(document["estimator"], pretrained)
    predictor.ensemble.to(device)
    return model


def _estimator_of(target: Target) -> type[BoostedEstimator]:
    """Return the estimator for the target's kind, or else for the nearest kind that it extends."""
    kinds = (getattr(base, "kind", "") for base in type(target).__mro__)
    return ESTIMATORS[next((kind for kind in kinds if kind in ESTIMATORS), target.kind)]
