"""Devices, threads and random streams."""

import ctypes
import math
import random
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from uqbench.system.errors import UserError

_OMP_PAUSE_SOFT = 1


def choose_device(name: str, job_number: int = 0) -> torch.device:
    """Where no GPU is named by index, parallel jobs take the visible ones in turn."""
    gpus, has_mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if gpus else "mps" if has_mps else "cpu"
    if name == "cuda" and gpus:
        name = f"cuda:{job_number % gpus}"
    available = ["cpu", *(f"cuda:{index}" for index in range(gpus)), *(["mps"] if has_mps else [])]
    if name not in available:
        raise UserError(f"device={name} is not available. Use auto, or {', '.join(available)}.")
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
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
            cudnn = torch.backends.cudnn
            undo.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
            cudnn.deterministic = True
        yield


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
