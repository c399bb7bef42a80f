"""Devices, threads and random streams."""

import ctypes
import math
import os
import random
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic
from torch.nn.attention import SDPBackend, sdpa_kernel

from uqbench.system.errors import UserError, cause
from uqbench.system.terminal import warn

_OMP_PAUSE_SOFT = 1
_given_up: set[str] = set()  # so that a sweep warns once


def choose_device(name: str, job_number: int = 0) -> torch.device:
    """Where no GPU is named by index, parallel jobs take the visible ones in turn."""
    if name == "cpu":
        return torch.device(name)
    gpus, has_mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    is_automatic = name == "auto"
    if is_automatic:
        name = "cuda" if gpus else "mps" if has_mps else "cpu"
    if name == "cuda" and gpus:
        name = f"cuda:{job_number % gpus}"
    available = ["cpu", *(f"cuda:{index}" for index in range(gpus)), *(["mps"] if has_mps else [])]
    if name not in available:
        raise UserError(f"device={name} is not available. Use auto, or {', '.join(available)}.")
    if name in _given_up and is_automatic:
        return torch.device("cpu")
    try:  # a GPU is listed even if its driver is too old, or it is too old for this torch
        torch.ones(2, device=name).sum().item()
    except (RuntimeError, AssertionError) as error:
        problem = f"{name} is listed, but torch cannot use it ({cause(error)})."
        if not is_automatic:
            raise UserError(f"{problem} Mend the driver, or set device=cpu.") from error
        _given_up.add(name)
        warn(f"{problem} Running on the CPU.")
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
        undo.callback(_flush_denormals, sys.float_info.min / 2 == 0)
        _flush_denormals(True)  # Adam's moments decay into denormals, which CPUs crawl through
        undo.enter_context(exact(device))
        yield


@contextmanager
def exact(device: torch.device) -> Iterator[None]:
    """Full float32, and on CUDA kernels that repeat bit for bit."""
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
    """TF32 keeps ten bits, and a CPU's bfloat16 seven, so features would depend on the device.

    Since 2.9 torch has two sets of switches, and reading an older one raises if they disagree.
    """
    backends: Any = torch.backends
    cudnn, mkldnn, switches = backends.cudnn, backends.mkldnn, []
    if hasattr(backends, "fp32_precision"):
        switches = [backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
        switches += [cudnn.conv, cudnn.rnn] if device.type == "cuda" else []
    with ExitStack() as undo:
        for switch in switches:
            undo.callback(_restore_precision, switch, switch.fp32_precision)
            switch.fp32_precision = "ieee"
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        if device.type == "cuda":
            allows = True
            with suppress(RuntimeError):  # it disagrees with "ieee"
                allows = cudnn.allow_tf32
            undo.callback(setattr, cudnn, "allow_tf32", allows)
            cudnn.allow_tf32 = False
            for switch in switches:  # that has cleared cuDNN's
                switch.fp32_precision = "ieee"
        yield


def _restore_precision(switch: Any, precision: str) -> None:
    """One that only followed a wider switch goes on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision


def _flush_denormals(flushes: bool) -> None:
    """A thread takes the setting from the one that starts it, so OpenMP's are started anew."""
    torch.set_flush_denormal(flushes)
    if sys.platform == "linux" and hasattr(loaded := ctypes.CDLL(None), "omp_pause_resource_all"):
        loaded.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def memory(device: torch.device) -> float:
    """A GPU's bytes. Other devices have only the host's limit."""
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else math.inf


def clock(device: torch.device) -> float:
    """Seconds, once the device has finished its queued work."""
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()
    return time.perf_counter()


def random_state(device: torch.device) -> list[Any]:
    on_device = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state()]
    return [torch.get_rng_state(), *on_device]


def set_random_state(device: torch.device, state: list[Any]) -> None:
    torch.set_rng_state(state[0])
    if device.type != "cpu" and len(state) > 1:
        torch.get_device_module(device).set_rng_state(state[1])


def reseed_python_and_numpy() -> None:
    """From torch's state, without advancing it, so that a checkpoint of that state covers all."""
    _seed_python_and_numpy(zlib.crc32(torch.get_rng_state().numpy().data))


def _seed_python_and_numpy(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def random_stream(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the block, and leave the surrounding stream as if the block had never run."""
    python, numpy, outer = random.getstate(), np.random.get_state(), random_state(device)
    _seed_python_and_numpy(seed)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        set_random_state(device, outer)
