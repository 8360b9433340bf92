"""The guarantees, measured on the queue task. Prints Markdown, and draws the decay figure."""

import argparse
import logging

import lightning
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from report import print_table
from torch.utils.data import TensorDataset

import gmbtorch as gmb
from gmbtorch.datasets import queue


def queue_task(n_rows, seed=0):
    table = queue(n_rows, seed)
    return table.iloc[:, :5], table.iloc[:, 5:]


def certificates():
    """Each geometry at the full step."""
    rows = []
    for geometry in ("hellinger", "tv", "kl"):
        model = gmb.GeoMedSimplexRegressor(geometry=geometry, shrinkage=1, random_state=0)
        certificate = model.fit(*queue_task(10_000)).certificate_
        shown = "geometry epsilon beta radius exceedance margin_bound product_bound vacuous"
        rows.append({name: getattr(certificate, name) for name in shown.split()})
        rows[-1]["members"] = len(model.ensemble_.members)
    print_table("Certificates", rows)


def decay(figure):
    """The paper's algorithm, with small networks and a fixed epsilon."""
    X, P = queue_task(10_000)
    x = torch.tensor(((X - X.mean()) / X.std()).to_numpy()).float()
    data = gmb.BoostingData(TensorDataset(x, torch.tensor(P.to_numpy())), steps_per_round=200)
    module = gmb.BoostingModule(
        lambda **sizes: gmb.learners.PeriodicMLP(
            **sizes, width=32, depth=2, n_branches=1, dropout=0
        ),
        target=gmb.targets.Distributions(32),
        learning_rate=0.02,
        weight_decay=0,
    )
    booster = gmb.GeoMedBoost(n_rounds=40, epsilon=0.13, holdout=0, patience=None, random_state=0)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    silent = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cpu", callbacks=booster, max_epochs=-1, enable_model_summary=False, **silent
    )
    trainer.fit(module, datamodule=data)

    sizes = range(1, booster.history[-1]["members"] + 1)
    by_size = pd.DataFrame([vars(booster.prefix(size).certificate) for size in sizes], index=sizes)
    shares = by_size[["product_bound", "margin_bound", "exceedance"]]
    axes = shares.where(shares > 0).plot(logy=True, marker=".", figsize=(6.4, 3.6), grid=True)
    axes.legend(["product bound", "margin bound", "exceedance"])
    axes.set(xlabel="members", ylabel="share of the boosted rows (zeros not drawn)")
    axes.set_title(f"Queue task: rows beyond a Hellinger radius of {by_size.radius.iloc[-1]:.2f}")
    plt.savefig(figure, dpi=130, bbox_inches="tight")
    print_table("Decay", shares.iloc[::5].reset_index(names="members"))


def robustness():
    """A fifth of the vote goes, on each row, to the class that is most wrong."""
    X, P = queue_task(10_000)
    truth, rows = torch.tensor(P.to_numpy()), []
    rogue = torch.eye(32, dtype=torch.float64)[truth.argmin(1)]
    for geometry in ("hellinger", "tv"):
        options = {"alpha": 0.85, "gamma": 0.4, "shrinkage": 1, "monitor": None, "start": "warm"}
        model = gmb.GeoMedSimplexRegressor(
            geometry=geometry, weight_decay=0, random_state=0, **options
        ).fit(X, P)
        certificate, ensemble = model.certificate_, model.ensemble_
        members, divergence = (
            torch.from_numpy(model.predict_members(X)).double(),
            ensemble.geometry.divergence,
        )
        hits = divergence(truth[:, None], members) <= certificate.epsilon
        certified = hits.double() @ ensemble.votes.cpu() > certificate.alpha

        members = torch.cat([members, rogue[:, None]], dim=1)
        votes = torch.cat([0.8 * ensemble.votes.cpu(), torch.tensor([0.2])])
        joined = {"median": gmb.geometric_median(members, votes, geometry), "mean": votes @ members}
        for name, points in joined.items():
            errors = divergence(truth, points)[certified]
            rows.append(
                {
                    "geometry": geometry,
                    "joined by": name,
                    "certified rows": int(certified.sum()),
                    "radius": certificate.radius,
                    "beyond it": int((errors > certificate.radius).sum()),
                    "mean error": float(errors.mean()),
                    "worst error": float(errors.max()),
                }
            )
    print_table("A corrupted fifth of the vote", rows)


def conformal(resamples=200):
    """Coverage at a nominal 0.9, from 99 rows, on 200 others, drawn anew each time."""
    X, P = queue_task(62_000)
    rng = np.random.default_rng(0)
    length = (P.to_numpy().cumsum(1) < rng.random((len(P), 1))).sum(1)
    moments = np.log(P.to_numpy() @ np.arange(32)[:, None] ** [1, 2])

    def in_interval(model, X, y):
        lower, upper = model.predict_interval(X).T
        return (lower <= y) & (y <= upper)

    def in_set(model, X, y):
        return model.predict_set(X)[np.arange(len(y)), y]

    def in_radius(model, X, y):
        truth = model.ensemble_.target.encode(torch.tensor(y))
        errors = model.ensemble_.geometry.divergence(truth, model.predict_points(X))
        return errors.numpy() <= model.predict_radius()

    rows = []
    for kind, y, covered in [
        (gmb.GeoMedRegressor, length + rng.random(len(P)), in_interval),
        (gmb.GeoMedClassifier, np.minimum(length, 4), in_set),
        (gmb.GeoMedSimplexRegressor, P.to_numpy(), in_radius),
        (gmb.GeoMedVectorRegressor, moments, in_radius),
    ]:
        model, coverages = kind(preset="fast", random_state=0).fit(X[:1000], y[:1000]), []
        for start in range(1000, 1000 + 299 * resamples, 299):
            held, new = slice(start, start + 99), slice(start + 99, start + 299)
            coverages.append(covered(model.conformalize(X[held], y[held]), X[new], y[new]).mean())
        error = np.std(coverages) / resamples**0.5
        rows.append(
            {"estimator": kind.__name__, "coverage": np.mean(coverages), "standard error": error}
        )
    print_table("Conformal coverage", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", default="docs/decay.png")
    decay(parser.parse_args().figure)
    certificates()
    robustness()
    conformal()
