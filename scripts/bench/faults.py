"""Break a small job at each of its file operations in turn: python -m scripts.bench.faults

The operation fails as on a full disk, or its process is killed there. A rerun must then give the
files and figures of an unbroken job. SAMPLE=N tries a seeded sample of N operations for each case.
"""

import errno
import gc
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend.context import set_start_method

import uqbench
from uqbench.cli.main import main as command
from uqbench.results.store import Store

_SMALL = (
    "dataset=two_moons", "dataset.test=200", "dataset.far=50", "backbone.width=8", "threads=1",
    "trainer.epochs=3", "trainer.checkpoint_seconds=0", "figures=false", "figure_grid=10",
    "wandb.mode=disabled", "device=cpu",
)  # fmt: skip
CASES = {
    "run": ("method=ddu", *_SMALL),
    "sweep": (
        "-m",
        "method=softmax,knn",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        *_SMALL,
    ),
}
_EVENTS = {"open", "os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.utime", "shutil.rmtree"}
_LONGEST_SECONDS = 120
_TIMES = ["train_seconds", "fit_seconds", "predict_seconds", "latency_ms"]


def forked(words: Sequence[str], folder: Path, at: int = 0, fault: str = "") -> tuple[int, int]:
    """The command's exit status, and how many file operations it and its workers made."""
    count = multiprocessing.Value("i", 0, lock=False)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and str(arguments[0]).startswith(str(folder)):
            count.value += 1
            if count.value == at and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if count.value == at:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if not (child := os.fork()):
        try:
            log = os.open(f"{folder}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(log, 1)
            os.dup2(log, 2)
            signal.alarm(_LONGEST_SECONDS)
            sys.addaudithook(audit)
            sys.argv = ["uqbench", *words, f"output_dir='{folder}'"]
            command()
        except SystemExit as ending:
            sys.stdout.flush()
            os._exit(int(ending.code or 0))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(70)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), count.value


def outcome(folder: Path) -> dict[str, Any]:
    """All that a user could tell two output folders apart by. A failure's record may stay."""
    runs, files = Store(folder).folders(), Counter[str]()
    for file in filter(Path.is_file, folder.rglob("*")):
        name = file.relative_to(folder).as_posix()
        if not (name.startswith((".locks/", "replaced/")) or name.endswith(".lock")):
            files[name] += 1
    aside = [file.read_text() for file in folder.glob("replaced/**/run.json")]
    return {
        "files": files,
        "results set aside": sum(bool(re.search('"status": "finished"', text)) for text in aside),
        "table": pd.read_csv(folder / "results.csv").drop(columns=_TIMES).to_dict(),
        "damage": [run.damaged_files(run.record()) for run in runs],
        "history": [run.history() for run in runs],
        "predictions": [np.asarray(run.predictions("test").log_probs).tobytes() for run in runs],
    }


def check(case: str, sample: int | None) -> tuple[int, list[str]]:
    """How many breaks were tried, and what went wrong after which."""
    words, problems = CASES[case], []
    with tempfile.TemporaryDirectory() as scratch:
        status, count = forked(words, unbroken := Path(scratch, "unbroken"))
        assert status == 0, Path(f"{unbroken}.log").read_text()
        wanted = outcome(unbroken)
        breaks = [(at, fault) for at in range(1, count + 1) for fault in ("error", "kill")]
        breaks = random.Random(0).sample(breaks, sample) if sample else breaks
        for at, fault in breaks:
            folder = Path(scratch, f"{at}-{fault}")
            forked(words, folder, at, fault)
            status, _ = forked(words, folder)
            log = Path(f"{folder}.log").read_text()
            found = {} if status else outcome(folder)
            wrong = [name for name in wanted if found.get(name) != wanted[name]]
            if wrong or "Traceback" in log:
                extra = list(found.get("files", Counter()) - wanted["files"])
                problems.append(f"{case}, {fault} at {at}: {wrong} {extra}\n{log[-1500:]}")
    return len(breaks), problems


def _fork_workers() -> None:
    """So that they inherit the hook. Forked at once, each would hide the other's death."""
    submit, lock = ProcessPoolExecutor.submit, threading.Lock()

    def in_turn(*arguments: Any) -> Any:
        with lock:
            return submit(*arguments)

    set_start_method("fork")
    ProcessPoolExecutor.submit = in_turn


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
    ):
        # Imports and parses all that the cases need, so that each fork starts at once.
        for name in ("cli.run", "cli.summary", "reporting.render.terminal"):
            import_module(f"uqbench.{name}")
        uqbench.run("method=ddu,softmax,knn", *_SMALL, f"output_dir='{scratch}'")
    _fork_workers()
    gc.freeze()  # or each fork's collector would copy the whole heap
    failed = False
    for case in sys.argv[1:] or CASES:
        count, problems = check(case, int(os.environ.get("SAMPLE", "0")))
        print(
            *problems,
            f"{case}: {count - len(problems)} of {count} breaks mended",
            sep="\n",
            flush=True,
        )
        failed |= bool(problems)
    sys.exit(failed)


if __name__ == "__main__":
    main()
