"""The members' weights as a model file holds them. A tensor that members share is stored once."""

from collections.abc import Sequence
from typing import Any

from gmbtorch.members.member import Member
from gmbtorch.members.spec import LearnerSpec
from gmbtorch.utils.limits import MAX_ROUNDS, check_limit
from gmbtorch.utils.modules import State, snapshot
from gmbtorch.utils.serialisation import digest


def pack_members(
    members: Sequence[Member], learners: Sequence[LearnerSpec]
) -> tuple[State, list[dict[str, Any]]]:
    """Return the tensors, and for each member its learner's number and the tensors it shares."""
    tensors, entries = {}, []
    first_copies: dict[str, str] = {}
    for number, member in enumerate(members):
        shared = {}
        for name, tensor in snapshot(member).items():
            key = stored_as = f"members.{number}.{name}"
            if not member.spec.built_in:
                contents = digest([str(tensor.dtype), tensor.shape], [tensor])
                stored_as = first_copies.setdefault(contents, key)
            if stored_as == key:
                tensors[key] = tensor
            else:
                shared[name] = stored_as
        entries.append({"learner": learners.index(member.spec), "shared": shared})
    return tensors, entries


def unpack_members(
    tensors: State, entries: list[dict[str, Any]], learners: Sequence[LearnerSpec]
) -> list[Member]:
    """Undo `pack_members`."""
    check_limit("the number of members", len(entries), MAX_ROUNDS)
    states: list[State] = [{} for _ in entries]
    for key, tensor in tensors.items():
        if key.startswith("members."):
            _, number, name = key.split(".", 2)
            states[int(number)][name] = tensor
    members = []
    for entry, state in zip(entries, states, strict=True):
        spec = learners[entry["learner"]]
        # Built-in learners share nothing, or a small file could make us copy a tensor endlessly.
        if not spec.built_in:
            state |= {name: tensors[key] for name, key in entry["shared"].items()}
        members.append(Member(spec, spec.restore(state)))
    return members
