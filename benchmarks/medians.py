"""The medians' speed in float32, beside naive batched code and two l2 packages."""

from functools import partial

import naive_medians
import torch
from geom_median.numpy import compute_geometric_median
from report import best_seconds, logged, print_table
from scipy.stats import gmean
from torch_geometric_median import geometric_median as torch_median

import gmbtorch as gmb

SHAPES = [
    (10_000, 11, 100),
    (10_000, 16, 64),
    (10_000, 25, 50),
    (10_000, 32, 256),
    (2000, 64, 1000),
    (10_000, 100, 16),
    (200, 48, 128),
    (10_000, 5, 128),
    (1, 5, 128),
    (1, 16, 64),
]
STALLED_STEPS = 50  # Beyond this, a few slow rows keep the naive code iterating on all of them.
PEER_ROWS = 50  # The packages solve one row at a time, so their times scale from these.


def members(n, count, d, device):
    """Noisy copies of a distribution, of which a quarter are outliers; and log-normal weights."""
    logits = torch.randn(n, 1, d) + 0.3 * torch.randn(n, count, d)
    logits[:, : count // 4] = torch.randn(n, count // 4, d)
    return logits.softmax(-1).to(device), torch.randn(count).exp().to(device)


def objective(geometry, points, weights, median):
    distances = getattr(gmb.divergences, geometry)(points.double(), median.double()[:, None])
    return distances @ weights.double()


def faster_package_seconds(points, weights):
    rows, weights = points[:PEER_ROWS].cpu(), weights.cpu()
    runs = (
        lambda: [compute_geometric_median(row.numpy(), weights.numpy()) for row in rows],
        lambda: [torch_median(row, weights) for row in rows],
    )
    return min(map(best_seconds, runs)) * len(points) / len(rows)


def measure(shape, device):
    points, weights = members(*shape, device)
    floor = best_seconds(partial(torch.matmul, weights, points))
    for geometry in ("hellinger", "tv", "l2"):
        ours = partial(gmb.geometric_median, points, weights, geometry)
        repeats = 3 if len(points) > 1000 else 20
        seconds, excess, stalls = best_seconds(ours, repeats), None, False
        if geometry == "l2":
            baseline = faster_package_seconds(points, weights)
        else:
            naive = partial(getattr(naive_medians, geometry), w=weights)
            if geometry == "hellinger":
                capped = partial(naive, points, max_iter=STALLED_STEPS)
                stalls = not capped().equal(capped(max_iter=STALLED_STEPS + 1))
            timed = capped if stalls else partial(naive, points)
            baseline = best_seconds(timed, 1 if len(points) > 1000 else repeats)
            some = points[:200]
            found = partial(objective, geometry, some, weights)
            excess = float((found(ours()[:200]) / found(naive(some))).max() - 1)
        yield {
            "geometry": geometry,
            "rows, members, d": ", ".join(map(str, shape)),
            "ms": 1e3 * seconds,
            "times a weighted mean": seconds / floor,
            "speed-up": baseline / seconds,
            "naive stalls": stalls,
            "counts": shape[0] > 1 and 10 <= shape[1] <= 100 and not stalls,
            "worst excess objective": excess,
        }


def medians(options):
    torch.manual_seed(0)
    rows = [logged(row) for shape in SHAPES for row in measure(shape, options.device)]
    print_table("Medians", sorted(rows, key=lambda row: row["geometry"]))
    batched = [row for row in rows if row["counts"]]
    means = {
        geometry: gmean([row["speed-up"] for row in batched if row["geometry"] == geometry])
        for geometry in ("hellinger", "tv", "l2")
    }
    print_table("Medians: geometric mean speed-up, for batches of 10 to 100 members", [means])
