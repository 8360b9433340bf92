"""A simulated GPU: real numbers on the CPU, under CUDA's rule that devices are never mixed.

It also counts the host syncs: the places where a GPU would make Python wait for it. It says nothing
about kernels, memory or speed.
"""

import sys
from collections import Counter
from contextlib import contextmanager

import lightning
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from gmbtorch.estimators import pipeline
from gmbtorch.training import quiet

DEVICE = "sim:0"
# These may take CPU tensors beside one on the device.
_MAY_MIX = {"_to_copy", "copy_", "_has_compatible_shallow_copy_type"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# Python needs the value, or the result's size, of these.
_SYNCING = {
    "_linalg_check_errors",
    "_linalg_eigh",
    "_local_scalar_dense",
    "_unique2",
    "bincount",
    "equal",
    "is_nonzero",
    "item",
    "masked_select",
    "nonzero",
    "unique_consecutive",
}
_sync_counters = []


@contextmanager
def counting_syncs():
    """Yield a `Counter` of the host syncs within the block, by the package's line that made them.

    A key looks like "model/predictor.py:120". It is "elsewhere" if no line of the package did.
    """
    _sync_counters.append(syncs := Counter())
    try:
        yield syncs
    finally:
        _sync_counters.pop()


def _count_sync():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("gmbtorch."):
        frame = frame.f_back
    line = "elsewhere"
    if frame:
        line = f"{frame.f_code.co_filename.rpartition('gmbtorch/')[2]}:{frame.f_lineno}"
    for syncs in _sync_counters:
        syncs[line] += 1


def _is_sync(name, args, kwargs):
    """Whether this operation, which involves the device, waits for it."""
    if name == "_to_copy":
        wanted = kwargs.get("device") or args[0].device
        return _is_device(wanted) != _is_device(args[0].device) and not kwargs.get("non_blocking")
    if name == "copy_":
        is_non_blocking = args[2] if len(args) > 2 else kwargs.get("non_blocking")
        return _is_device(args[0].device) != _is_device(args[1].device) and not is_non_blocking
    if name in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(i.dtype == torch.bool or not isinstance(i, DeviceTensor) for i in indices)
    return name in _SYNCING


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.on_cpu})"

    def __deepcopy__(self, memo):
        return DeviceTensor(self.on_cpu.clone())

    def __reduce_ex__(self, protocol):
        raise RuntimeError("a pickle holds a tensor of the device")

    def __getitem__(self, index):
        return super().__getitem__(_lists_as_tensors(index))

    def __setitem__(self, index, value):
        if not isinstance(value, torch.Tensor):
            value = torch.full((), value, dtype=self.dtype, device=DEVICE)
        super().__setitem__(_lists_as_tensors(index), value)

    def tolist(self):
        _count_sync()
        return self.on_cpu.tolist()

    def new_tensor(self, data):
        return torch.tensor(data, dtype=self.dtype, device=DEVICE)


class SecondDevice(TorchDispatchMode):
    """Within this mode, tensors can be made on `DEVICE` and moved to it."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def _dispatch(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    wrappers = {id(t.on_cpu): t for t in tensors if isinstance(t, DeviceTensor)}
    name, wanted = operation.overloadpacket.__name__, kwargs.get("device")
    if not wrappers and not _is_device(wanted):
        return operation(*args, **kwargs)

    is_mutable = operation._schema.is_mutable
    if wanted is None and name not in _MAY_MIX:
        # As on CUDA, an index or a single number may be on the CPU.
        operands = args[:1] + args[2:3] if name in _INDEXING else tensors
        for tensor in operands:
            is_data = tensor.ndim or (is_mutable and tensor is args[0])
            if is_data and not isinstance(tensor, DeviceTensor):
                raise RuntimeError(f"{name} expected all tensors on the same device")
    if _is_sync(name, args, kwargs):
        _count_sync()

    plain_args, plain_kwargs = tree_map(lambda t: getattr(t, "on_cpu", t), (args, kwargs))
    result = operation(*plain_args, **plain_kwargs | ({} if wanted is None else {"device": "cpu"}))
    if name == "copy_":
        return args[0]
    if wanted is not None and not _is_device(wanted):
        return result

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        return wrappers[id(value)] if is_mutable and id(value) in wrappers else DeviceTensor(value)

    return tree_map(wrap, result)


def _is_device(device):
    return device is not None and torch.device(device).type == "sim"


def _lists_as_tensors(index):
    if isinstance(index, tuple):
        return tuple(map(_lists_as_tensors, index))
    return torch.tensor(index) if isinstance(index, list) else index


def _by_way_of_the_cpu(make):
    def made(data, *, device=None, **options):
        if not _is_device(device):
            return make(data, device=device, **options)
        return (data.to(**options) if torch.is_tensor(data) else make(data, **options)).to(DEVICE)

    return made


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def _trainer(**options):
    place = {"accelerator": _Accelerator(), "strategy": SingleDeviceStrategy(DEVICE)}
    return lightning.Trainer(**options | place | {"plugins": None})


def install():
    """Make every estimator train on `DEVICE`. This changes torch for good: use a new process."""
    _setup_privateuseone_for_python_backend("sim")
    torch.sim.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    torch.sim.is_available = lambda: False
    torch.sim.mem_get_info = lambda device: (2**30, 2**30)
    quiet.Trainer = _trainer
    pipeline.for_size = lambda hardware, *_: hardware | {"accelerator": "cuda"}
    lightning.LightningModule.log_dict = lambda *_, **__: None
    torch.tensor, torch.as_tensor = map(_by_way_of_the_cpu, (torch.tensor, torch.as_tensor))
    torch.inference_mode = torch.no_grad
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
