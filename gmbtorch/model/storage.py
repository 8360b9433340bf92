"""The model file: safetensors, with one JSON document in its metadata. See docs/format.md."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from gmbtorch.utils.files import PathLike, atomic_write
from gmbtorch.utils.serialisation import to_json

FORMAT_VERSION = 2
MODEL_FILE = "model.safetensors"


def model_file(path: PathLike) -> Path:
    """Return `path` if it names a safetensors file, and else the model file in that folder."""
    path = Path(path).expanduser()
    return path if path.suffix == ".safetensors" else path / MODEL_FILE


def write_model(path: PathLike, tensors: dict[str, Tensor], document: dict[str, Any]) -> None:
    """Write the file atomically, with the format version and a checksum in the `document`."""
    document = {"format_version": FORMAT_VERSION, **document}
    text = to_json(document | {"checksum": _checksum(tensors, json.loads(to_json(document)))})
    with atomic_write(model_file(path)) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata={"gmbtorch": text}))


def read_model(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the document as they were written, in any format version."""
    file = model_file(path)
    if not file.is_file():
        raise FileNotFoundError(f"no saved model at {file}")
    try:
        with safetensors.safe_open(file, framework="pt") as reader:
            document = json.loads((reader.metadata() or {})["gmbtorch"])
            version = document["format_version"]
            tensors = {name: reader.get_tensor(name) for name in reader.keys()}  # noqa: SIM118
    except (KeyError, TypeError) as error:
        raise ValueError(f"{file} is not a gmbtorch model: it lacks {error}") from error
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{file} is damaged or not a model: {error}") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{file} has format version {version}, but this gmbtorch reads up to "
            f"{FORMAT_VERSION}: upgrade gmbtorch"
        )
    if (stated := document.pop("checksum", None)) not in (None, _checksum(tensors, document)):
        raise ValueError(f"{file} is damaged: its contents do not match its checksum, {stated}")
    return tensors, document


def _checksum(tensors: dict[str, Tensor], document: dict[str, Any]) -> int:
    checksum = zlib.crc32(to_json(document).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
