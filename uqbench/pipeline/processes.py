"""Worker processes on this machine. One that dies loses only the work that it held."""

import multiprocessing
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from uqbench.engine.devices import stop_threads
from uqbench.system.errors import cause

Call = Callable[[int], Any]  # it is given the number of its worker


class WorkerError(Exception):
    """A worker died, or the call that it was given raised."""


class Processes:
    """They start when first needed and last until `close`, since starting can take seconds.

    joblib's pools lose all their work with one worker, and their threads would rule out forking.
    """

    def __init__(self, on_leaving: Callable[[], None]) -> None:
        self._on_leaving, self._workers = on_leaving, dict[int, _Worker]()

    def endings(self, calls: Sequence[Call], at_once: int) -> Iterator[tuple[int, Any]]:
        """Each call's place, and its result or a `WorkerError`, as it ends."""
        waiting, held = list(enumerate(calls)), dict[int, int]()  # a call's place, by worker
        while waiting or held:
            idle = [number for number in range(at_once) if number not in held][: len(waiting)]
            for number in idle:  # all start before any is waited for
                if number not in self._workers or not self._workers[number].process.is_alive():
                    self._workers[number] = _Worker(number, self._on_leaving)
            for number in idle:
                held[number], call = waiting.pop(0)
                self._workers[number].give(call)
            ready = wait([sign for number in held for sign in self._workers[number].signs])
            for number in list(held):
                if any(sign in ready for sign in self._workers[number].signs):
                    yield held.pop(number), self._workers[number].ending()

    def close(self, kills: bool) -> None:
        for worker in self._workers.values():
            worker.process.kill() if kills else worker.give(None)
        for worker in self._workers.values():
            worker.process.join()


class _Worker:
    def __init__(self, number: int, on_leaving: Callable[[], None]) -> None:
        context = _context()
        self._line, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, number, on_leaving))
        self.process.start()
        theirs.close()
        self.signs = self._line, self.process.sentinel

    def give(self, call: Call | None) -> None:
        from joblib.externals.loky.backend.reduction import dumps  # also a notebook's classes

        message = dumps(call)
        with suppress(ConnectionError):  # it has died, which `ending` tells
            self._line.send_bytes(message)

    def ending(self) -> Any:
        with suppress(EOFError, OSError):
            if self._line.poll():
                return pickle.loads(self._line.recv_bytes())
        self.process.join()
        return WorkerError(f"exit status {self.process.exitcode}")


def _context() -> Any:
    """A fork shares this process's imports and data. It is safe without threads and GPUs."""
    if sys.platform == "linux" and threading.active_count() == 1 and not torch.cuda.device_count():
        stop_threads()
        return multiprocessing.get_context("fork")
    from joblib.externals.loky.backend import get_context  # it does not run the user's script again

    return get_context("loky")


def _serve(line: Connection, number: int, on_leaving: Callable[[], None]) -> None:
    from joblib.externals.loky.backend.reduction import dumps

    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # the parent speaks of these
        while True:
            message = line.recv_bytes()
            try:
                if (call := pickle.loads(message)) is None:
                    break
                reply = dumps(call(number))
            except Exception as error:
                reply = dumps(WorkerError(cause(error)))
            line.send_bytes(reply)
        on_leaving()
