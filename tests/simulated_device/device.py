"""A device whose tensors are CPU tensors in disguise. It refuses whatever a GPU would.

Importing this registers the device with torch for the rest of the process.
"""

from functools import cache, partial
from importlib.resources import files

import torch
import yaml
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "simulated"
aten = torch.ops.aten
TRANSFERS = (aten._to_copy, aten.copy_, aten.to)
INDEXING = (aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_)
"""Their indices may be on the CPU."""


class Module(backend_registration._DummyBackendModule):
    def empty_cache(self):
        pass


backend_registration._setup_privateuseone_for_python_backend(NAME, Module())
DEVICE = torch.device(NAME, 0)
torch.backends.mha.set_fastpath_enabled(False)  # which torch never takes on MPS


class DeviceFault(AssertionError):
    """Not a RuntimeError, after which the product might go on with the CPU."""


class Disguised(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise DeviceFault("MPS has no float64")
        with torch.inference_mode(values.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls,
                values.shape,
                values.stride(),
                values.storage_offset(),
                dtype=values.dtype,
                device=DEVICE,
            )
        tensor.values_ = values
        return tensor

    def __repr__(self):
        return f"Disguised({self.values_})"

    def tolist(self):
        return self.values_.tolist()

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __tensor_flatten__(self):
        return ["values_"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Disguised(inner["values_"])

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})


@cache
def missing_on_mps():
    """The operators for which torch's own table has a CPU kernel, and none that MPS can use."""
    table = files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = {
        e["func"].partition("(")[0]: e for e in yaml.load(table.read_bytes(), yaml.CSafeLoader)
    }

    def backends(entry):
        delegate = entries.get(entry.get("structured_delegate"), {})
        keys = (*entry.get("dispatch", ()), *delegate.get("dispatch", ()))
        return {name.strip() for key in keys for name in key.split(",")}

    return {
        name
        for name, entry in entries.items()
        if "CPU" in (own := backends(entry))
        and not any(key == "MPS" or key.startswith("Composite") for key in own)
    }


def dispatch(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    wanted = kwargs.get("device")
    # Inference mode hands over composite operators whole.
    composite = func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    if composite and func is not aten.nanquantile.scalar:
        return func.decompose(*args, **kwargs)
    checked = [
        t
        for t in tensors
        if func.overloadpacket not in INDEXING or t is args[0] or t.is_floating_point()
    ]
    if func.overloadpacket not in TRANSFERS and any(t.dim() and t.is_cpu for t in checked):
        raise DeviceFault(f"{func} mixes devices")
    if func.name().removeprefix("aten::") in missing_on_mps():
        raise DeviceFault(f"MPS lacks {func}")
    plain, options = tree_map_only(Disguised, lambda t: t.values_, (args, kwargs))
    result = func(*plain, **options | ({"device": torch.device("cpu")} if wanted else {}))
    if getattr(wanted, "type", "") == "cpu" or (func is aten.copy_.default and args[0].is_cpu):
        return result
    return return_and_correct_aliasing(
        func, args, kwargs, tree_map_only(torch.Tensor, Disguised, result)
    )


def on_device(func, *args, **kwargs):
    return dispatch(func, args, kwargs)


def copy(source, target, non_blocking=False):
    """`torch.tensor` goes around a subclass's dispatch."""
    target.values_.copy_(source)
    return target


# A tensor that is made from none reaches these, and no subclass.
LIBRARY = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default):
    LIBRARY.impl(factory, partial(on_device, factory), "PrivateUse1")
LIBRARY.impl("_copy_from", copy, "PrivateUse1")
# torch spares MPS alone the float64 inside this one.
LIBRARY.impl(
    aten.nanquantile.scalar, partial(on_device, aten.nanquantile.scalar), "AutogradPrivateUse1"
)
