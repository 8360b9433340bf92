"""Bring the contents of an older model file up to the present format.

The values here are those of the release that wrote the file. They must not follow later defaults.
"""

from typing import Any

from gmbtorch.utils.modules import State

Document = dict[str, Any]

_RENAMED_TENSORS = {
    "conformal_scores": "adjustments.conformal_scores",
    "correlation": "adjustments.step_correlation",
    "seen.ids": "training_cutoffs.ids",
    "seen.times": "training_cutoffs.times",
}
_DEFAULT_MONITORS = {
    "outcomes": "crps",
    "series": "crps",
    "distributions": "kl",
    "labels": "log",
    "vectors": "l2",
}
_OPTIONS_WITHOUT_AUTO = [
    "n_rounds",
    "surrogate",
    "gamma",
    "reweighting",
    "patience",
    "holdout",
    "random_state",
    "learning_rate",
    "weight_decay",
    "batch_size",
    "steps_per_round",
]


def migrate(tensors: State, document: Document) -> tuple[State, Document]:
    """Return the tensors and the document as the present format has them."""
    if document["format_version"] == 1:
        tensors = {_RENAMED_TENSORS.get(name, name): tensor for name, tensor in tensors.items()}
        ensemble = _ensemble_from_version_1(document["ensemble"], len(tensors["votes"]))
        document = document | {"format_version": 2, "ensemble": ensemble}
        if "estimator" in document:
            document["estimator"] = _estimator_from_version_1(document["estimator"], ensemble)
    return tensors, document


def _ensemble_from_version_1(saved: Document, n_members: int) -> Document:
    """Version 1 has one learner for all the members, and shares no tensors."""
    ensemble = dict(saved)
    ensemble["learners"] = [{"literal_arguments": {}} | ensemble.pop("learner")]
    ensemble["members"] = [{"learner": 0, "shared": {}}] * n_members
    if certificate := saved["certificate"]:
        # Calibration may have widened the radius, and by how much was not recorded.
        radius = certificate["radius"] if saved["sharpness"] == 1 else None
        ensemble["certificate"] = certificate | {"theorem_radius": radius}
    return ensemble


def _estimator_from_version_1(saved: Document, ensemble: Document) -> Document:
    estimator: Document = {"fingerprint": None, "training_file": {}}
    estimator |= {"rounds_run": len(saved["history"])} | saved
    estimator["config"] = _config_from_version_1(saved["params"] | saved["tuned_params"], ensemble)
    name = ensemble["learners"][0]["name"]
    estimator["history"] = [record | {"learner": name} for record in saved["history"]]
    if "series" in saved:
        series = estimator["series"] = dict(saved["series"])
        series["roles"], series["time_grid"] = series.pop("layout"), series.pop("clock")
        # Release 0.1 took every step without a row as unknown.
        estimator["params"] = {"absent": "missing"} | saved["params"]
    else:
        estimator["params"] = {"split": "rows"} | saved["params"]
    return estimator


def _config_from_version_1(options: Document, ensemble: Document) -> Document:
    """Resolve the options that version 1 saved as "auto", as its release did."""

    def given_or(name: str, default: Any) -> Any:
        return default if options[name] == "auto" else options[name]

    kind, is_vote = ensemble["target"]["kind"], ensemble["geometry"] == "vote"
    epsilon = given_or("epsilon", 0.0 if is_vote else None)
    shrinkage = given_or("shrinkage", 0.05 if epsilon is None else 1.0)
    monitor = given_or("monitor", "divergence" if is_vote else _DEFAULT_MONITORS[kind])
    is_forceful = options["start"] == "warm" or shrinkage * options["n_rounds"] > 2
    needs_validation = is_forceful or options["monitor"] != "auto"
    validation_fraction = given_or("validation_fraction", 0.1 if needs_validation else 0.0)
    can_calibrate = kind != "vectors" and not is_vote and not options["gamma"]
    return {name: options[name] for name in _OPTIONS_WITHOUT_AUTO} | {
        "geometry": ensemble["geometry"],
        "alpha": ensemble["alpha"],
        "epsilon": epsilon,
        "shrinkage": shrinkage,
        "start": given_or("start", "fresh"),
        "head_start": 1,
        "warm_rate": 1 / 3,
        "block_size": 1,
        "members_per_fold": 3,
        "balance": False,
        "monitor": monitor,
        "calibrate": options["calibrate"] and can_calibrate,
        "validation_fraction": validation_fraction if monitor else 0.0,
    }
