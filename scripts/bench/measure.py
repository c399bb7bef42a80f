"""Time and peak memory of whole processes, each in a fresh folder. Keep this free of torch:
a child's peak memory starts from its parent's."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "aa382d5"
REPEATS = int(os.environ.get("REPEATS", "3"))
UQBENCH = (sys.executable, "-m", "uqbench")
_RSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    output: str
    rows: list[dict[str, str]]  # of results.csv, if the process wrote one

    @property
    def report(self) -> dict[str, Any]:
        """The JSON object that a script prints last."""
        return json.loads(self.output.splitlines()[-1])

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


@contextmanager
def last_release() -> Iterator[Path]:
    """Give a folder with the last release's source, from this clone's history."""
    with tempfile.TemporaryDirectory() as folder:
        files = subprocess.run(
            ["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", folder], input=files.stdout, check=True)
        yield Path(folder)


def install_peers(venv: Path, *requirements: str) -> Path:
    """Return the Python of an environment with these packages, which is made the first time."""
    uv, python = Path(sys.executable).with_name("uv"), venv / "bin" / "python"
    if not python.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, venv], check=True)
        subprocess.run([uv, "pip", "install", "-q", "--python", python, *requirements], check=True)
    return python


def measure(*command: object, folder: Path | None = None, source: Path = ROOT) -> Cost:
    environment = os.environ | {"WANDB_MODE": "offline", "PYTHONPATH": str(source)}
    with tempfile.TemporaryDirectory() as scratch:
        folder, out, err = folder or Path(scratch), Path(scratch, "out"), Path(scratch, "err")
        with out.open("w") as stdout, err.open("w") as stderr:
            started = time.perf_counter()
            child = subprocess.Popen(
                list(map(str, command)), cwd=folder, env=environment, stdout=stdout, stderr=stderr
            )
            with _watching_memory(child.pid) as totals:
                _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            sys.exit(f"{command} failed:\n{out.read_text()}{err.read_text()}")
        table = folder / "outputs" / "results.csv"
        rows = list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []
        peak = max([usage.ru_maxrss * _RSS_BYTES, *totals])
        return Cost(seconds, peak / 1e9, out.read_text(), rows)


@contextmanager
def _watching_memory(pid: int) -> Iterator[list[int]]:
    """Samples the sum over a process and its workers. On Linux, shared pages count once."""
    totals, is_over = list[int](), threading.Event()

    def watch() -> None:
        while not is_over.wait(0.5):
            with suppress(psutil.Error):
                family = [own := psutil.Process(pid), *own.children(recursive=True)]
                sizes = [process.memory_full_info() for process in family]
                totals.append(sum(getattr(size, "pss", size.rss) for size in sizes))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield totals
    finally:
        is_over.set()


def alternate(sides: Mapping[str, Callable[[int], Cost]]) -> dict[str, list[Cost]]:
    """Sides take turns, so that drift in the machine's speed hits all alike. Each gets the turn."""
    costs: dict[str, list[Cost]] = {name: [] for name in sides}
    for turn in range(REPEATS):
        for name, side in sides.items():
            costs[name].append(side(turn))
    return costs


def typical(costs: Sequence[Cost]) -> Cost:
    """The median time, with the highest peak."""
    seconds, gigabytes = median(c.seconds for c in costs), max(c.gigabytes for c in costs)
    return costs[0]._replace(seconds=seconds, gigabytes=gigabytes)


def quality(rows: Sequence[Mapping[str, Any]], *metrics: str) -> str:
    means = {name: sum(float(row[name]) for row in rows) / len(rows) for name in metrics}
    return ", ".join(f"{name} {value:.4f}" for name, value in means.items())
