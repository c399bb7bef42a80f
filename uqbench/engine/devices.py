"""Choose a device, give torch the settings that a run needs, and seed the random streams."""

import ctypes
import math
import os
import random
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Protocol

import numpy as np
import torch
import torch.utils.deterministic
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from uqbench.system.errors import UserError, cause
from uqbench.system.notice import Notice
from uqbench.system.terminal import warn

_OMP_PAUSE_SOFT = 1
_unusable: set[str] = set()  # the GPUs that have failed, so that a sweep warns once


class _PrecisionSwitch(Protocol):
    """One of torch's settings for float32, such as `torch.backends.cuda.matmul`."""

    fp32_precision: str


def choose_device(name: str, job_number: int = 0) -> torch.device:
    """Return the device that `device=name` stands for. Parallel jobs take the GPUs in turn."""
    if name == "cpu":
        return torch.device(name)
    cuda_gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *cuda_gpus]
    if torch.backends.mps.is_available():
        available.append("mps")
    is_automatic = name == "auto"
    if name in ("auto", "cuda") and cuda_gpus:
        name = cuda_gpus[job_number % len(cuda_gpus)]
    elif is_automatic:
        name = "mps" if "mps" in available else "cpu"
    if name not in available:
        raise UserError(f"device={name} is not available. Use auto, or {', '.join(available)}.")
    if name in _unusable and is_automatic:
        return torch.device("cpu")
    try:  # a GPU is listed even if its driver is too old, or it is too old for this torch
        torch.ones(2, device=name).sum().item()
    except (RuntimeError, AssertionError) as error:
        problem = f"{name} is listed, but torch cannot use it ({cause(error)})."
        if not is_automatic:
            raise UserError(f"{problem} Mend the driver, or set device=cpu.") from error
        _unusable.add(name)
        warn(Notice("unusable_gpu", "{problem} Running on the CPU.", problem=problem))
        return torch.device("cpu")
    return torch.device(name)


@contextmanager
def set_up(device: torch.device, threads: int | None) -> Iterator[None]:
    """Give torch the settings that a run needs, and then the caller's own again."""
    with ExitStack() as undo, torch.inference_mode(False), torch.enable_grad():
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads or torch.get_num_threads())
        was_flushing = sys.float_info.min / 2 == 0  # torch has no getter
        undo.callback(_flush_denormals, was_flushing)
        _flush_denormals(True)  # Adam's moments decay into denormals, which CPUs crawl through
        undo.enter_context(full_precision(device))
        yield


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Compute in full float32 within the block, and on CUDA with deterministic kernels."""
    with ExitStack() as undo:
        undo.enter_context(_full_float32(device))
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            undo.enter_context(torch.cuda.device(device))
            undo.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True, warn_only=True)
            # Under warn_only, the fused kernels of attention keep their unrepeatable gradients.
            undo.enter_context(sdpa_kernel(SDPBackend.MATH))
            for owner, name in (
                (torch.backends.cudnn, "benchmark"),
                (torch.utils.deterministic, "fill_uninitialized_memory"),
            ):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, False)
        yield


@contextmanager
def _full_float32(device: torch.device) -> Iterator[None]:
    """Turn off TF32 and bfloat16 within the block, or features would depend on the device.

    Since 2.9 torch has two sets of switches, and reading an older one raises if they disagree.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    switches: list[_PrecisionSwitch] = []
    if hasattr(backends, "fp32_precision"):
        switches = [backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
        if device.type == "cuda":
            switches += [cudnn.conv, cudnn.rnn]
    with ExitStack() as undo:
        for switch in switches:
            undo.callback(_restore_precision, switch, switch.fp32_precision)
            switch.fp32_precision = "ieee"
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        if device.type == "cuda":
            allowed_tf32 = True
            with suppress(RuntimeError):  # it disagrees with "ieee"
                allowed_tf32 = cudnn.allow_tf32
            undo.callback(setattr, cudnn, "allow_tf32", allowed_tf32)
            cudnn.allow_tf32 = False
            for switch in switches:  # setting the older switch has cleared cuDNN's new ones
                switch.fp32_precision = "ieee"
        yield


def _restore_precision(switch: _PrecisionSwitch, precision: str) -> None:
    """Set a switch back. If it only inherited that value from a wider one, it inherits again."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision


def _flush_denormals(flushes: bool) -> None:
    """Set whether the CPU rounds denormal floats to zero, in this thread and in OpenMP's."""
    torch.set_flush_denormal(flushes)
    if sys.platform != "linux":
        return
    # A thread takes the setting from the one that starts it, so OpenMP's are started anew.
    loaded_libraries = ctypes.CDLL(None)
    if hasattr(loaded_libraries, "omp_pause_resource_all"):
        loaded_libraries.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def gpu_memory_bytes(device: torch.device) -> float:
    """Return the bytes of a CUDA GPU, or infinity for a device that shares the host's memory."""
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else math.inf


def clock(device: torch.device) -> float:
    """Return the time in seconds, once the device has finished its queued work."""
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()
    return time.perf_counter()


def random_state(device: torch.device) -> list[Tensor]:
    """Return the state of torch's generator on the CPU, followed by that on any GPU."""
    state = [torch.get_rng_state()]
    if device.type != "cpu":
        state.append(torch.get_device_module(device).get_rng_state())
    return state


def set_random_state(device: torch.device, state: list[Tensor]) -> None:
    torch.set_rng_state(state[0])
    if device.type != "cpu" and len(state) > 1:
        torch.get_device_module(device).set_rng_state(state[1])


def reseed_python_and_numpy() -> None:
    """Seed both from torch's state, which it leaves alone, so that a checkpoint covers all."""
    _seed_python_and_numpy(zlib.crc32(torch.get_rng_state().numpy().data))


def _seed_python_and_numpy(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def random_stream(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the block, and leave the surrounding stream as if the block had never run."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch_state = random_state(device)
    _seed_python_and_numpy(seed)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        set_random_state(device, torch_state)
