"""A CUDA or MPS device that is really the CPU, with a tag on each storage that "lies" on it.

It refuses what the real one refuses: operands on two devices, NumPy views of its memory, the host's
generators, and on MPS float64 and `take`. It says nothing of real kernels' speed or rounding.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
import torch._dynamo  # a dispatch mode imports this, which must not happen among the patches
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

HOST, DEVICE, EITHER = "host", "device", "either"
TAKE_HOST_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")


def tensors_in(*trees):
    """Return the tensors in nested containers, several times as quickly as torch's tree_leaves."""
    tensors = []
    for tree in trees:
        if isinstance(tree, torch.Tensor):
            tensors.append(tree)
        elif isinstance(tree, (list, tuple, dict)):
            tensors += tensors_in(*(tree.values() if isinstance(tree, dict) else tree))
    return tensors


def side_of(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "side", HOST)


class Gpu:
    def __init__(self, kind):
        self.kind, self.device = kind, torch.device(kind, 0)
        self.default_side = HOST  # of what a kernel makes from nothing
        self.kernels = self.waits = 0

    def tag(self, tree, side):
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in(tree):
                if (side, self.kind, tensor.dtype) == (DEVICE, "mps", torch.float64):
                    raise TypeError("MPS has no float64")
                tensor.untyped_storage().side = side
        return tree

    @contextmanager
    def making(self, side):
        outer, self.default_side = self.default_side, side
        try:
            yield
        finally:
            self.default_side = outer


class Transfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, side, dtype):
        ctx.origin = gpu, side_of(tensor), tensor.dtype
        with gpu.making(side):
            return gpu.tag(torch.ops.aten._to_copy(tensor, dtype=dtype, non_blocking=True), side)

    @staticmethod
    def backward(ctx, gradient):
        return Transfer.apply(gradient, *ctx.origin), None, None, None


class Calls(TorchFunctionMode):
    """Answers questions about devices, and turns moves into tagged copies."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, _, arguments=(), options=None):
        gpu, options, name = self.gpu, dict(options or {}), getattr(function, "__name__", "")
        is_there = DEVICE in map(side_of, tensors_in(arguments, options))
        if name == "__get__" and is_there:
            answers = {"device": gpu.device, "is_cpu": False, f"is_{gpu.kind}": True}
            if (attribute := getattr(function.__self__, "__name__", "")) in answers:
                return answers[attribute]
        if name in ("__get__", "__set__", "_parse_to"):
            return function(*arguments, **options)
        if name == "cpu":
            return self.moved(*arguments, "cpu", **options)
        if name == "to":
            return self.moved(*arguments, **options)
        if name in ("numpy", "__array__") and is_there and not options.get("force"):
            raise TypeError(f"A tensor on {gpu.device} has no NumPy view")

        asked = options.get("device") and torch.device(options["device"]).type
        if asked == gpu.kind:
            options["device"] = "cpu"
        side = DEVICE if asked == gpu.kind or (is_there and not asked) else HOST
        if side == DEVICE and options.get("generator"):
            raise RuntimeError(f"A generator of the host cannot draw on {gpu.device}")
        with gpu.making(side):
            result = function(*arguments, **options)
        is_new = asked or name in ("new_tensor", "__deepcopy__")
        if is_new and not any(result is argument for argument in arguments):
            gpu.tag(result, side)
        return result

    def moved(self, tensor, *where, copy=False, memory_format=torch.preserve_format, **options):
        if where and isinstance(where[0], torch.Tensor):
            side, dtype = side_of(where[0]), where[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*where, **options)
            side = side_of(tensor)
            if device:
                side = HOST if device.type == "cpu" else DEVICE
        if side != side_of(tensor):
            tensor = Transfer.apply(tensor, self.gpu, side, dtype or tensor.dtype)
        return tensor.to(dtype or tensor.dtype, copy=copy, memory_format=memory_format)


class Kernels(TorchDispatchMode):
    """Checks that each kernel's operands lie together, and tags its results."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, kernel, _, arguments=(), options=None):
        gpu, options, name = self.gpu, options or {}, kernel.overloadpacket.__name__
        with torch._C.DisableTorchFunction():
            operands = tensors_in(arguments, options)
            sides = set(map(side_of, operands))
            if name == "copy_" or options.get("non_blocking"):  # the two ways across
                return kernel(*arguments, **options)
            if DEVICE in sides:
                if (gpu.kind, name) == ("mps", "take"):
                    raise NotImplementedError("MPS has no kernel for take")
                gpu.kernels += 1
                gpu.waits += name == "_local_scalar_dense"
                if misplaced := [
                    t for t in operands if self.is_misplaced(t, kernel, name, arguments)
                ]:
                    shape = tuple(misplaced[0].shape)
                    raise RuntimeError(f"{kernel} got a tensor {shape} that is not on {gpu.device}")
                side = DEVICE
            elif name == "lift_fresh" or not operands:
                # Autograd's own code asks for the real device, so its wish is unknown.
                is_backward = torch._C._current_graph_task_id() != -1
                side = EITHER if is_backward else gpu.default_side
            else:
                side = EITHER if sides == {EITHER} else HOST
            return gpu.tag(kernel(*arguments, **options), side)

    def is_misplaced(self, tensor, kernel, name, arguments):
        if side_of(tensor) != HOST:
            return False
        if tensor is arguments[0] and (name.endswith("_") or name in TAKE_HOST_INDICES):
            return True
        if name in TAKE_HOST_INDICES and any(tensor is index for index in arguments[1]):
            return False
        takes_scalars = torch.Tag.pointwise in kernel.tags or name.startswith(("_foreach", "fill"))
        return bool(tensor.dim()) or not (takes_scalars or name in TAKE_HOST_INDICES)


@contextmanager
def simulated(kind):
    gpu, autocast = Gpu(kind), torch.autocast
    module = {
        "synchronize": lambda *_: None,
        "manual_seed": lambda _: None,  # its draws come from the host's stream
        "get_rng_state": lambda *_: torch.zeros(1, dtype=torch.uint8),
        "set_rng_state": lambda *_: None,
    }
    patches = [
        mock.patch.multiple(getattr(torch, kind), **module),
        mock.patch.multiple(
            torch.cuda,
            device_count=lambda: int(kind == "cuda"),
            device=lambda _: nullcontext(),
            mem_get_info=lambda _: (2**34, 2**34),
        ),
        mock.patch("torch.backends.mps.is_available", return_value=kind == "mps"),
        mock.patch("torch.autocast", lambda _, *rest, **more: autocast("cpu", *rest, **more)),
    ]
    with ExitStack() as stack:
        for context in (*patches, Calls(gpu), Kernels(gpu)):
            stack.enter_context(context)
        yield gpu
