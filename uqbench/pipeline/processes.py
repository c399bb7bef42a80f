"""Worker processes on this machine. They start when first needed, which can take seconds."""

import multiprocessing
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from multiprocessing.context import BaseContext
from multiprocessing.queues import SimpleQueue
from typing import Any, TypeVar

import cloudpickle
import torch
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
Deadline = Callable[[], float | None]  # gives a time on the monotonic clock, or None for not yet
_OMP_PAUSE_SOFT = 1
_number = 0


class Processes:
    """A pool of workers that outlives the death of any of them."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._others = set(multiprocessing.active_children())  # which are not ours to kill
        self._pool: ProcessPoolExecutor | None = None

    def results(
        self, calls: Sequence[Callable[[int], T]], at_once: int, deadline: Deadline | None = None
    ) -> Iterator[tuple[int, T | Exception]]:
        """Yield each call's index, and its result or exception, as it ends.

        A call is given the number of its worker. A worker's death ends all calls that are under
        way, and the rest go to new workers. At the deadline, all that have not ended are dropped.
        """
        waiting = list(enumerate(calls))
        running: dict[Future[T], int] = {}
        while waiting or running:
            end = deadline() if deadline else None
            timeout = None if end is None else end - time.monotonic()
            if timeout is not None and timeout <= 0:
                self.close(kills=True)
                return
            try:
                while waiting and len(running) < at_once:
                    message = cloudpickle.dumps(waiting[0][1])  # with a notebook's classes
                    future = self._started().submit(_call, message)
                    running[future], _ = waiting.pop(0)
            except BrokenExecutor:
                self.close()
            for future in wait(running, timeout, FIRST_COMPLETED).done:
                error = future.exception()
                yield (
                    running.pop(future),
                    error if isinstance(error, Exception) else future.result(),
                )

    def close(self, kills: bool = False) -> None:
        """End the workers: at once if `kills`, and else when their calls have ended."""
        if self._pool is None:
            return
        if kills:
            for worker in set(multiprocessing.active_children()) - self._others:
                worker.kill()
        self._pool.shutdown()
        self._pool = None

    def _started(self) -> ProcessPoolExecutor:
        if self._pool is None:
            context = _context()
            numbers = context.SimpleQueue()
            for number in range(self._count):
                numbers.put(number)
            self._pool = ProcessPoolExecutor(self._count, context, _take_number, (numbers,))
        return self._pool


def _context() -> BaseContext:
    """Fork, which shares this process's imports and data, unless it has threads or GPUs."""
    is_alone = threading.active_count() == 1 and not torch.cuda.device_count()
    if sys.platform == "linux" and is_alone and _stop_openmp():
        return multiprocessing.get_context("fork")
    from joblib.externals.loky.backend import get_context  # it does not run the user's script again

    return get_context("loky")


def _stop_openmp() -> bool:
    """End the threads of every OpenMP runtime, and tell whether each could.

    A fork would wait for ever for threads that it does not have. torch, scikit-learn and other
    libraries each bring a runtime of their own, and an old one, as in torch 2.6, cannot be stopped.
    """
    for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
        pause = getattr(runtime.dynlib, "omp_pause_resource_all", None)
        # LLVM's and Intel's runtimes survive a fork, and report a second pause as an error.
        if runtime.prefix == "libgomp" and (pause is None or pause(_OMP_PAUSE_SOFT) != 0):
            return False
    return True


def _take_number(numbers: "SimpleQueue[int]") -> None:
    global _number
    _number = numbers.get()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _call(message: bytes) -> Any:
    return cloudpickle.loads(message)(_number)
