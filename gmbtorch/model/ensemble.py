"""The trained ensemble, as a torch module."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from gmbtorch.maths.certificate import Certificate
from gmbtorch.maths.geometry import Geometry, get_geometry
from gmbtorch.maths.median import GeometricMedian
from gmbtorch.maths.radii import disagreement_radius, shift_radius
from gmbtorch.members.member import Member
from gmbtorch.members.packing import pack_members, unpack_members
from gmbtorch.members.spec import Learners, LearnerSpec, saved_specs
from gmbtorch.model.balance import tilt_by_size
from gmbtorch.model.calibration import Sharpness, sharpen
from gmbtorch.model.storage import write_model
from gmbtorch.targets import Steps
from gmbtorch.targets.base import TARGETS, Target
from gmbtorch.utils.files import PathLike
from gmbtorch.utils.modules import State
from gmbtorch.utils.threads import map_in_threads

# The members run on few rows at a time. A median takes the points of more, since on a CPU its many
# small steps cost the same for few rows as for many, and on a GPU each one makes Python wait.
_NETWORK_ROWS, _GPU_NETWORK_ROWS = 1024, 2**14
_CPU_MEDIAN_ROWS, _GPU_MEDIAN_CELLS = 2048, 2**27
_TRIAL_ROWS = 32
_BALANCING = "size_tilts", "balance"


class BoostedEnsemble(nn.Module):
    """Frozen members, joined by their weighted geometric median.

    Attributes:
        members: The T members. They stay in eval mode, and may be of different learners.
        votes: `[T]`, their weights in the median, which sum to 1.
        learners: The learners that the fit was given, whether or not each gave a member.
        target: Turns a learner's output into a point, and a point into a forecast.
        alpha: The share of the vote that boosting aimed to put near the truth.
        sharpness: The calibration that follows the median. 1 leaves the median as it is. Series
            have one for each step of the horizon.
        size_tilts: `[2, k]`, which then correct a bias of small or of large forecasts, or None.
        balance: `[d]`, factors for the calibrated probabilities that make the forecasts of the
            training rows add up, or None. With an exposure they are two: for frequency and size.
        certificate: What is proven about the boosted rows, if anything.
    """

    votes: Tensor
    size_tilts: Tensor | None
    balance: Tensor | None

    def __init__(
        self,
        members: Sequence[Member],
        votes: Tensor,
        learners: Sequence[LearnerSpec],
        target: Target,
        geometry: str,
        alpha: float,
        sharpness: Sharpness = 1.0,
    ) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.register_buffer("votes", votes.clone())
        for name in _BALANCING:
            self.register_buffer(name, None)
        self.learners, self.target, self.median = learners, target, GeometricMedian(geometry)
        self.alpha, self.sharpness = alpha, sharpness
        self.certificate: Certificate | None = None
        self.eval()

    @property
    def geometry(self) -> Geometry:
        """The divergence and the median that the ensemble uses."""
        return get_geometry(self.median.geometry)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        """Return the calibrated median of the members' points: `[batch, ...]` -> `[batch, d]`.

        For series, each input gives a row for each step: `[batch * horizon, d]`.
        """
        if torch.compiler.is_exporting():
            return self._traceable_forward(x)
        gpu_rows = _GPU_MEDIAN_CELLS // (len(self.members) * self.target.d)
        chunks = self._split(x, _CPU_MEDIAN_ROWS if x.is_cpu else gpu_rows)
        if x.is_cpu and self._is_built_in:  # A user's module may not be safe in threads.
            return torch.cat(map_in_threads(self._predict, chunks))
        return torch.cat([self._predict(chunk) for chunk in chunks])

    def calibrate(self, points: Tensor) -> Tensor:
        """Return `points` `[batch, d]` at the ensemble's `sharpness`, and balanced."""
        if self.sharpness != 1:
            points = sharpen(self.target, points, self.sharpness)
        if self.size_tilts is not None:
            values = cast(Tensor, self.target.bin_means(points.device))
            points = tilt_by_size(points, values, self.size_tilts)
        if self.balance is not None:
            points = self.target.rebalance(points, self.balance)
        return self.geometry.floored(points) if self.is_calibrated else points

    @property
    def is_calibrated(self) -> bool:
        """Whether a prediction can differ from the median."""
        return self.sharpness != 1 or self.balance is not None

    @torch.no_grad()
    def member_points(self, x: Tensor) -> Tensor:
        """Return each member's point: `[batch, ...]` -> `[batch, T, d]`."""
        points = [member(x, self.target) for member in self.members]
        return self.geometry.floored(torch.stack(points, dim=1))

    def prefix(self, n_members: int) -> "BoostedEnsemble":
        """Return the first members alone, with the same calibration and no certificate."""
        if not 1 <= n_members <= len(self.members):
            raise ValueError(f"n_members must be from 1 to {len(self.members)}, got {n_members}")
        votes = self.votes[:n_members] / self.votes[:n_members].sum()
        shared = self.learners, self.target, self.median.geometry, self.alpha, self.sharpness
        ensemble = BoostedEnsemble(self.members[:n_members], votes, *shared)
        ensemble.size_tilts, ensemble.balance = self.size_tilts, self.balance
        return ensemble

    def disagreement(self, x: Tensor) -> Tensor:
        """Return the radius `[batch]` around the median that holds over `1 - alpha` of the vote."""
        return disagreement_radius(self._distances(x), self.votes, self.alpha)

    def shift(self, x: Tensor, gamma: float) -> Tensor:
        """Return how far `[batch]` the median could move if `gamma / 2` of the vote did."""
        metric, d = self.geometry.metric, self.target.d
        bound = shift_radius(self._distances(x), self.votes, gamma, metric, d)
        return bound.clamp_max(get_geometry(metric).diameter(d))

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, so that a parent's `train()` does not turn on the members' dropout."""
        return super().train(False)

    def get_extra_state(self) -> Tensor:
        """Put the calibration in the `state_dict`."""
        return torch.tensor(self.sharpness, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.sharpness = state.tolist()

    def save(self, path: PathLike) -> None:
        """Write `model.safetensors` into the folder `path`, replacing any that is there."""
        write_model(path, *self.to_saved())

    def export_onnx(
        self,
        path: PathLike,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        example: Tensor | None = None,
    ) -> None:
        """Write one ONNX file, which maps the input "x" to the decoded forecasts.

        Args:
            path: The file to write.
            quantiles: For outcomes, the levels of the output "quantiles".
            example: Some inputs, on which the file is checked before it is written. They are needed
                unless the learners take float32 rows `[batch, in_features]`.
        """
        from gmbtorch.serving.ensembles import export_ensemble  # Needs the onnx extra.

        if self.target.kind == Steps.kind:
            raise ValueError("a model of series cannot be exported, only one of a table")
        if self.target.needs_exposure:
            raise ValueError("the ensemble takes no exposure: use the estimator's export_onnx")
        ensemble = self.copy_on_cpu()
        if example is None:
            shape = _TRIAL_ROWS, self.learners[0].arguments["in_features"]
            example = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
        x = example[:_TRIAL_ROWS].detach().cpu()
        try:
            for member in ensemble.members:
                member.probe(x)
        except ValueError as error:
            raise ValueError(f"{error}. Pass some of its inputs as `example`") from error
        export_ensemble(ensemble, ensemble.target, x, path, quantiles, self.description)

    def copy_on_cpu(self) -> Self:
        """Return a copy on the CPU, whose members keep the same `learners`."""
        shared = {id(spec): spec for spec in self.learners}
        return copy.deepcopy(self, shared).cpu()

    @property
    def description(self) -> str:
        """How a message names the ensemble."""
        names = dict.fromkeys(member.spec.name for member in self.members)
        return f"the ensemble of {' and '.join(names)}"

    def to_saved(self) -> tuple[State, dict[str, Any]]:
        """Return the model file's tensors and JSON document."""
        tensors, members = pack_members(self.members, self.learners)
        description = {
            "learners": [spec.config() for spec in self.learners],
            "members": members,
            "target": {"kind": self.target.kind, "arguments": self.target.config()},
            "geometry": self.median.geometry,
            "alpha": self.alpha,
            "sharpness": self.sharpness,
            "certificate": self.certificate and asdict(self.certificate),
        }
        own = {
            name: buffer.cpu().contiguous() for name, buffer in self.named_buffers(recurse=False)
        }
        return tensors | own, {"ensemble": description}

    @classmethod
    def from_saved(cls, tensors: State, saved: dict[str, Any], learner: Learners | None) -> Self:
        """Undo `to_saved`, given the document's "ensemble" and any custom learners."""
        if (kind := saved["target"]["kind"]) not in TARGETS:
            raise ValueError(
                f"the model's target is of the kind {kind!r}: import the module that defines it "
                "before loading. If there is none, the file is damaged"
            )
        target = TARGETS[kind](**saved["target"]["arguments"])
        learners = saved_specs(saved["learners"], learner)
        members = unpack_members(tensors, saved["members"], learners)
        settings = (saved[name] for name in ("geometry", "alpha", "sharpness"))
        ensemble = cls(members, tensors["votes"].view(len(members)), learners, target, *settings)
        for name in tensors.keys() & _BALANCING:
            setattr(ensemble, name, tensors[name].clone())
        ensemble.certificate = saved["certificate"] and Certificate(**saved["certificate"])
        return ensemble

    def _split(self, x: Tensor, n_rows: int) -> Sequence[Tensor]:
        return x.split(max(1, n_rows // self.target.rows_per_input))

    def _predict(self, x: Tensor) -> Tensor:
        n_rows = _GPU_NETWORK_ROWS if self._is_built_in and not x.is_cpu else _NETWORK_ROWS
        parts = [self.member_points(chunk) for chunk in self._split(x, n_rows)]
        points = torch.cat(parts) if len(parts) > 1 else parts[0]
        return self.calibrate(self.median(points, self.votes))

    @property
    def _is_built_in(self) -> bool:
        return all(spec.built_in for spec in self.learners)

    def _traceable_forward(self, x: Tensor) -> Tensor:
        """Return `forward` without chunks or checks. Like members share one pass of the head."""
        if len({member.spec for member in self.members}) == 1 and not self.members[0].gives_cdf:
            raw = torch.stack([self.target.branches(m.learner(x)) for m in self.members], dim=1)
            points = self.target(raw.flatten(0, 1)).mean(1).unflatten(0, (-1, len(self.members)))
            points = self.geometry.floored(points)
        else:
            points = self.member_points(x)
        votes = self.votes.double() / self.votes.double().sum()
        median = self.geometry.median(points, votes.expand(points.shape[0], -1))
        return self.calibrate(median.to(points.dtype))

    def _distances(self, x: Tensor) -> Tensor:
        """Return each member's distance `[batch, T]` from the median, in the median's metric."""
        members = self.member_points(x)
        median = self.median(members, self.votes).double()
        return get_geometry(self.geometry.metric).divergence(members.double(), median[:, None])
