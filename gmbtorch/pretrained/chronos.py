"""Chronos-2 and Chronos-Bolt, read from the Hugging Face Hub or from a folder.

The files are only ever data. The classes are chosen here, the weights are safetensors, and of the
config only the network's sizes are read: other settings could make transformers fetch code.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor

from gmbtorch.utils.files import PathLike

_FILES = _CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_NETWORK_SETTINGS = {
    "chronos_config",
    "d_ff",
    "d_kv",
    "d_model",
    "decoder_start_token_id",
    "feed_forward_proj",
    "layer_norm_epsilon",
    "num_decoder_layers",
    "num_heads",
    "num_layers",
    "pad_token_id",
    "relative_attention_max_distance",
    "relative_attention_num_buckets",
    "rope_theta",
    "vocab_size",
}
_VALUES_PER_BATCH, _MAX_BATCH = 32_768, 128


@dataclass(frozen=True)
class Chronos:
    """A `QuantileForecaster` that names its weights, and reads them when it is first called.

    Attributes:
        name: A name on the Hub, or the absolute path of a folder.
        revision: The commit on the Hub, or None for a folder.
        sha256: The hash of the config and the weights.
    """

    name: str
    revision: str | None
    sha256: str

    @classmethod
    def find(cls, name: PathLike) -> Self:
        """Return the model in a folder, or else download the latest one of this name."""
        if (folder := Path(name).expanduser()).is_dir():
            found = cls(str(folder.resolve()), None, _hash(folder))
        elif isinstance(name, str) and _HUB_NAME.fullmatch(name):
            folder = _download(name, revision=None)
            found = cls(name, folder.name, _hash(folder))
        else:
            raise FileNotFoundError(
                f"pretrained={str(name)!r} is neither a folder nor a name such as amazon/chronos-2"
            )
        _pipeline(found)  # Refuses another kind of model now, and not after the training.
        return found

    def moved_to(self, name: PathLike) -> Self:
        """Return the same model under another `name`. Other weights are refused."""
        if str(name) == self.name:
            return self
        if (other := self.find(name)).sha256 != self.sha256:
            raise ValueError(f"{name} does not hold the weights of {self}, which the model needs")
        return replace(self, name=other.name, revision=other.revision)

    def __str__(self) -> str:
        return f"{self.name} at revision {self.revision}" if self.revision else self.name

    def __call__(self, past: Tensor, horizon: int, levels: Sequence[float]) -> Tensor:
        """Return the quantiles `[n, horizon, len(levels)]` that follow `past` `[n, context]`."""
        pipeline = _pipeline(self)
        pipeline.model.to(past.device)
        # Chronos standardises each series too, but in float32, which a large offset would swamp.
        centres = past.cpu().nanmean(1, keepdim=True)
        centred = (past.cpu() - centres).float()
        lengths = past.shape[1] - centred.isnan().byte().argmin(1)
        quantiles = centres.new_empty(len(past), horizon, len(levels))
        batch_size = min(max(_VALUES_PER_BATCH // int(lengths.max()), 1), _MAX_BATCH)
        # Series of like length go together, so that little of a batch is padding.
        for rows in lengths.argsort().split(batch_size):
            batch = list(centred[rows, -int(lengths[rows].max()) :])
            with torch.random.fork_rng(devices=[]):  # Its data loader draws a seed.
                parts, _ = pipeline.predict_quantiles(batch, horizon, quantile_levels=list(levels))
            quantiles[rows] = torch.cat([part.view(1, horizon, -1) for part in parts]).double()
        return quantiles + centres[..., None]


def _download(name: str, revision: str | None) -> Path:
    """Return the folder in the Hub's cache that holds the model's two files."""
    _require_extra()
    from huggingface_hub import hf_hub_download

    try:
        folder = Path(hf_hub_download(name, _CONFIG, revision=revision)).parent
        hf_hub_download(name, _WEIGHTS, revision=folder.name)
    except OSError as error:
        raise OSError(f"{name} is no folder, and could not be had from the Hub: {error}") from error
    return folder


def _hash(folder: Path) -> str:
    hashes = hashlib.sha256()
    for name in _FILES:
        if not (folder / name).is_file():
            raise FileNotFoundError(
                f"the pretrained model needs {folder / name}. If it has moved, give its new folder "
                "as pretrained"
            )
        with (folder / name).open("rb") as file:
            hashes.update(hashlib.file_digest(file, "sha256").digest())
    return hashes.hexdigest()


@lru_cache(maxsize=1)
def _pipeline(model: Chronos) -> Any:
    folder = _download(model.name, model.revision) if model.revision else Path(model.name)
    if _hash(folder) != model.sha256:
        raise ValueError(f"the files of {model} have changed since the model was fitted")
    saved = json.loads((folder / _CONFIG).read_text("utf-8"))
    config_class, network_class, pipeline_class = _classes(model.name, saved)
    config = config_class(**{key: saved[key] for key in saved.keys() & _NETWORK_SETTINGS})
    with _without_progress_bar(), torch.random.fork_rng(devices=[]):
        network, report = network_class.from_pretrained(
            None, config=config, state_dict=load_file(folder / _WEIGHTS), output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{model} lacks the weights {missing[:3]}")
    return pipeline_class(network.float())


def _classes(name: str, config: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Return the classes of the config, the network and the pipeline."""
    _require_extra()
    import chronos
    from transformers import T5Config

    match config.get("chronos_pipeline_class"):
        case "Chronos2Pipeline":
            config_class = chronos.chronos2.Chronos2CoreConfig
            return config_class, chronos.Chronos2Model, chronos.Chronos2Pipeline
        case "ChronosBoltPipeline":
            network_class = chronos.chronos_bolt.ChronosBoltModelForForecasting
            return T5Config, network_class, chronos.ChronosBoltPipeline
    raise ValueError(
        f"{name} is neither Chronos-2 nor Chronos-Bolt: give any other model as a function"
    )


@contextmanager
def _without_progress_bar() -> Iterator[None]:
    from transformers.utils import logging

    was_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()


def _require_extra() -> None:
    if find_spec("chronos") is None:
        raise ModuleNotFoundError('a Chronos model needs: pip install "gmbtorch[pretrained]"')
