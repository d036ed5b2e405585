"""A device of PyTorch's that computes on the CPU, but refuses what Apple's `mps` refuses, and counts its transfers.

As on `mps`, a float64 tensor cannot be made (a `TypeError`, in PyTorch's aten/src/ATen/mps/EmptyTensor.cpp). As on any
GPU, NumPy cannot read its tensors, and they do not mix with the host's, except for those without axes. It is stricter
than `mps` in having no unsigned integers but uint8, and in taking no indices from the host.
"""

import collections

import torch
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "nofloat"
DEVICE = f"{NAME}:0"
MISSING = (torch.float64, torch.complex128, torch.uint16, torch.uint32, torch.uint64)
aten = torch.ops.aten
COPIES = (aten.copy_.default, aten._to_copy.default)
# Their answer, or its shape, has to reach the host.
READS = (aten._local_scalar_dense.default, aten.nonzero.default, aten._unique2.default, aten.equal.default)

counts = collections.Counter()
"""The "uploads", the "waits" for a result, and the "kernels", which are all operations but those that give views."""


class DeviceTensor(torch.Tensor):
    """Says that it is on the device, and keeps its values in a tensor on the host."""

    @staticmethod
    def __new__(cls, host):
        if host.dtype in MISSING:
            raise TypeError(f"Cannot convert a tensor on {NAME} to {host.dtype}, which that device does not support.")
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=DEVICE, **layout)
        tensor.host = host
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, *args, **(kwargs or {}))

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"{self.host!r} on {DEVICE}"


def run(operation, *args, **options):
    tensors = [leaf for leaf in pytree.tree_leaves((args, options)) if isinstance(leaf, torch.Tensor)]
    on_host = [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor)]
    if operation not in COPIES and any(tensor.ndim for tensor in on_host):
        raise RuntimeError(f"Expected all tensors of {operation} to be on the same device, but found {DEVICE} and cpu!")
    stays = options.get("device") is None or options["device"].type == NAME
    if options.get("device") is not None:
        options["device"] = torch.device("cpu")
    is_download = not stays or (operation is aten.copy_.default and not isinstance(args[0], DeviceTensor))
    if is_download or operation in READS:
        counts["waits"] += 1
    elif operation in COPIES and on_host:
        counts["uploads"] += 1
    elif not operation.is_view and "empty" not in operation.__name__:
        counts["kernels"] += 1

    host_args, host_options = pytree.tree_map_only(DeviceTensor, lambda tensor: tensor.host, (args, options))
    result = operation(*host_args, **host_options)
    if operation._schema.is_mutable:
        return options.get("out", args[0])
    return pytree.tree_map_only(torch.Tensor, DeviceTensor, result) if stays else result


_setup_privateuseone_for_python_backend(NAME)
# What has no tensor among its arguments, such as `zeros`, starts from these. `torch.tensor` copies by the last.
_library = torch.library.Library("aten", "IMPL")
for _operation in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step):
    _library.impl(_operation, lambda *args, _op=_operation, **options: run(_op, *args, **options), "PrivateUse1")
_library.impl("_copy_from", lambda source, target, *_: run(aten.copy_.default, target, source), "PrivateUse1")
