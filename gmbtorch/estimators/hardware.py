"""Where a fit runs: the accelerator, the processes and the precision."""

from typing import Any

import torch

from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.members.spec import as_specs
from gmbtorch.utils.checks import check_choice, check_integer

_MIN_GPU_ROWS = 20_000


def trainer_options(options: EstimatorOptions) -> dict[str, Any]:
    """Check the hardware options, and return them as arguments of Lightning's `Trainer`."""
    check_choice("strategy", options.strategy, ["auto", "ddp", "ddp_find_unused_parameters_true"])
    check_choice("precision", options.precision, ["32-true", "bf16-mixed", "16-mixed"])
    check_integer("num_nodes", options.num_nodes, least=1)
    accelerator, devices = resolve_accelerator(options.accelerator), options.devices
    if not (accelerator == "cuda" and (devices == -1 or isinstance(devices, list))):
        check_integer("devices", devices, least=1)
    # Left to Lightning, a notebook would fork, and the model would stay in the child process.
    needs_ddp = options.strategy == "auto" and is_distributed(devices, options.num_nodes)
    return {
        "accelerator": accelerator,
        "devices": devices,
        "num_nodes": options.num_nodes,
        "strategy": "ddp" if needs_ddp else options.strategy,
        "precision": options.precision,
    }


def for_size(hardware: dict[str, Any], options: EstimatorOptions, n_rows: int) -> dict[str, Any]:
    """Keep a small job on the CPU, if the choice is "auto": a GPU would wait for its launches."""
    is_small = n_rows < _MIN_GPU_ROWS and all(s.built_in for s in as_specs(options.learner))
    on_cpu = hardware | {"accelerator": "cpu"}
    is_free = options.accelerator == "auto" and options.devices == 1 and is_plain_cpu(on_cpu)
    return on_cpu if is_small and is_free else hardware


def is_plain_cpu(hardware: dict[str, Any]) -> bool:
    """Return whether one process trains on the CPU, in full precision."""
    plain = {"accelerator": "cpu", "strategy": "auto", "precision": "32-true"}
    return plain.items() <= hardware.items()


def is_distributed(devices: int | list[int], num_nodes: int) -> bool:
    """Return whether more than one process may train."""
    return num_nodes > 1 or (len(devices) if isinstance(devices, list) else devices) != 1


def resolve_accelerator(accelerator: str) -> str:
    """Return "cuda" or "cpu". Lightning's own "auto" could pick MPS, which has no float64."""
    check_choice("accelerator", accelerator, ["auto", "cpu", "cuda", "gpu"])
    if accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise ValueError(f"accelerator is {accelerator!r}, but torch finds no CUDA device")
    return "cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu"
