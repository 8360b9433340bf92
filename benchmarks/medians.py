"""The medians' speed in float32, beside one weighted mean of the same points. Prints Markdown."""

from functools import partial

import torch
from report import best_seconds, print_table

import gmbtorch as gmb

SHAPES = [(1, 8, 128), (10_000, 8, 128), (10_000, 7, 3), (10_000, 16, 64), (2000, 64, 1000)]

if __name__ == "__main__":
    torch.manual_seed(0)
    rows = []
    for n, members, d in SHAPES:
        points = (torch.randn(n, 1, d) + 0.3 * torch.randn(n, members, d)).softmax(-1)
        weights = torch.rand(members) + 0.5
        runs = {"mean": partial(torch.matmul, weights, points)} | {
            geometry: partial(gmb.geometric_median, points, weights, geometry)
            for geometry in ("hellinger", "tv", "l2", "l1")
        }
        times = {name: 1e3 * best_seconds(run) for name, run in runs.items()}
        rows.append({"rows, members, d": f"{n}, {members}, {d}"} | times)
    print_table("Medians, in milliseconds", rows)
