"""Times each feature through each interface, beside its baseline. Prints Markdown."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from medians import medians
from memory import friedman, scaling
from peers import PEERS
from protocol import LEVELS
from report import best_seconds, logged, print_table

import gmbtorch as gmb
from gmbtorch.boosting.sizes import default_steps
from gmbtorch.boosting.soap import Soap


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def bare_loop(model, X, y, device):
    """The model's steps with nothing else: no Lightning, holdout, scoring or calibration."""
    ensemble, tuned = model.ensemble_, model.tuned_params_
    x, y = torch.from_numpy(model.encoder_(X)).to(device), torch.tensor(y, device=device)
    for steps in model.history_.train_steps:
        learner = ensemble.learners[0].build().to(device)
        optimizer = Soap(learner.parameters(), tuned["learning_rate"], tuned["weight_decay"])
        for rows in torch.randint(len(x), (steps, tuned["batch_size"]), device=device):
            optimizer.zero_grad()
            points = ensemble.target(learner(x[rows]))
            ensemble.target.log_loss(points, y[rows], ensemble.geometry).backward()
            optimizer.step()


def overhead(options):
    def measure(n):
        X, y = friedman(n)
        # The default's members and steps; this preset only turns the pilots off.
        sizes = {
            "n_rounds": 5,
            "steps_per_round": default_steps(n),
            "learner_args": {"n_branches": 2},
        }
        model = gmb.GeoMedRegressor(
            preset="fast", random_state=0, accelerator=options.device, **sizes
        )
        _, seconds = timed(lambda: model.fit(X, y))
        _, bare = timed(lambda: bare_loop(model, X, y, options.device))
        return {"rows": n, "fit, s": seconds, "bare loop, s": bare, "ratio": seconds / bare}

    rows = [logged(measure(n)) for n in (1000, 20_000)]
    print_table("A fit beside the same steps in a bare loop", rows)


def prediction(options):
    (X, y), (X_new, y_new) = friedman(5000), friedman(50_000, seed=1)

    def quantile_times(predict):
        return {
            "one row, ms": 1e3 * best_seconds(lambda: predict(X_new[:1]), repeats=30),
            "rows a second": round(len(X_new) / best_seconds(lambda: predict(X_new), repeats=1)),
        }

    def preset(name):
        model = gmb.GeoMedRegressor(preset=name, random_state=0, accelerator=options.device)
        _, seconds = timed(lambda: model.fit(X, y))
        law = model.predict_dist(X_new)
        model.save(folder / name)
        return {
            "model": name,
            "fit, s": seconds,
            **quantile_times(lambda X: model.predict_quantiles(X, LEVELS)),
            "means a second": round(len(X_new) / best_seconds(lambda: model.predict(X_new), 1)),
            "CRPS a second": round(len(X_new) / best_seconds(lambda: law.crps(y_new), 1)),
            "load, ms": 1e3 * best_seconds(lambda: gmb.load(folder / name)),
        }

    def peer(name):
        predict, seconds = timed(lambda: PEERS[name](X, y))
        return {"model": name, "fit, s": seconds, **quantile_times(predict)}

    def command(arguments):
        def run():
            subprocess.run(
                [sys.executable, *arguments.split()], cwd=folder, check=True, capture_output=True
            )

        return best_seconds(run, repeats=1)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [*map(preset, ["fast", "balanced"]), *map(peer, PEERS)]
        print_table("Prediction of 99 quantiles", rows)
        X_new.assign(y=y_new).to_csv(folder / "large.csv", index=False)
        X_new[:1].to_csv(folder / "one.csv", index=False)
        commands = {
            "import torch": "-c __import__('torch')",
            "import ngboost": "-c __import__('ngboost')",
            "train --help": "-m gmbtorch.train --help",
            "predict, one row": "-m gmbtorch.predict --model balanced --data one.csv --out o.csv",
            "predict, all": "-m gmbtorch.predict --model balanced --data large.csv --out o.csv",
            "evaluate, all": "-m gmbtorch.evaluate --model balanced --data large.csv",
        }
        print_table("Commands", [{"command": k, "s": command(v)} for k, v in commands.items()])


SECTIONS = {section.__name__: section for section in (medians, overhead, prediction, scaling)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    gmb.GeoMedRegressor(preset="fast", steps_per_round=1).fit(*friedman(9))  # Imports Lightning.
    for section in options.only:
        SECTIONS[section](options)
