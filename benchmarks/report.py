"""Timing and printing for the benchmarks."""

import sys
import timeit

import pandas as pd
import torch


def best_seconds(function, repeats=3):
    def finish():
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    finish()
    return min(timeit.repeat(finish, number=1, repeat=repeats))


def logged(record):
    """Show a result on stderr as it comes, since a whole table takes long."""
    print(record, file=sys.stderr, flush=True)
    return record


def print_table(title, rows):
    """A Markdown table, from a frame or a list of records."""
    frame = pd.DataFrame(rows).map(
        lambda x: f"{float(f'{x:.3g}'):g}" if isinstance(x, float) else str(x), na_action="ignore"
    )
    print(f"\n### {title}\n")
    for cells in [frame.columns, ["---"] * frame.shape[1], *frame.fillna("").to_numpy()]:
        print("|", " | ".join(cells), "|", flush=True)
