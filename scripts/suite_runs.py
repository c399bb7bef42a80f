"""Run the methods on the built-in suites, and keep each result in conf/suite/results.csv."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from scripts.kept_rows import KeptRows
from scripts.showcases import CORE, SETTINGS
from uqbench.api.jobs import job_from
from uqbench.config import SUITE_RESULTS
from uqbench.config.suites import as_override, read_suite
from uqbench.core.options import Config
from uqbench.pipeline.evaluate import evaluate
from uqbench.pipeline.session import session
from uqbench.reporting.board import build_boards
from uqbench.reporting.runs import measure_result
from uqbench.reporting.split_metrics import FIGURES, collect_split_metrics
from uqbench.system.errors import UserError
from uqbench.system.terminal import say

CHOOSE = "choose"
# A run's seconds are those of the clock, which other work on the machine stretches.
_FIGURES = [name for name in FIGURES if name != "seconds"]
KEPT = KeptRows(
    SUITE_RESULTS,
    columns=(
        "suite",
        "split",
        "dataset",
        "examples",
        "test_rows",
        "label",
        *_FIGURES,
        "departures",
    ),
    key=("suite", "dataset", "label", "split"),
)

Rows = dict[str, tuple[str, ...]]  # the overrides of each row of a ranking, by its label


def on_all_rows(plain: str) -> str:
    """Return the label of the plain network that is given the same examples as `choose`."""
    return f"{plain}_all_rows"


def _rows(plain: str, *methods: str, blend: str = "blend") -> Rows:
    """Return these methods, and the two rows that leave no example aside for calibration."""
    names = (plain, *methods, "mahalanobis", "knn", "ensemble")
    return {name: (f"method={name}",) for name in names} | {
        on_all_rows(plain): (f"method={plain}", "dataset.cal=0"),
        CHOOSE: (f"method={blend}", "dataset.val=0", "dataset.cal=0"),
    }


_SCORES: Rows = {
    "energy": ("method=softmax", "method.ood_score=energy"),
    "novelty": ("method=softmax", "score=novelty"),
    "scale": ("method=softmax", "score=scale"),
}
_TREES = ("boosting", "forest")
SUITES: dict[str, Rows] = {
    "tables": _SCORES | _rows("softmax", *CORE, "logistic", *_TREES),
    "tables_regression": _rows("gaussian", "ddu", "natpn", "vbll", "laplace", *_TREES),
    "photos": _SCORES | _rows("softmax", *CORE, "logistic", blend="blend_features"),
    "texts": _SCORES | _rows("softmax", *CORE, "logistic"),
}


class Missing(NamedTuple):
    """The rows that one split of one data set still lacks. They share its data and its networks."""

    suite: str
    dataset: Config  # as the suite's file lists it
    split: int
    rows: Rows

    @property
    def name(self) -> str:
        return dataset_name(self.dataset)

    @property
    def overrides(self) -> list[str]:
        options = {**self.dataset, "split_seed": self.split}
        kind = options.pop("dataset")
        return [f"dataset={kind}", *(as_override(key, value) for key, value in options.items())]


def dataset_name(dataset: Config) -> str:
    """Return the name that a public data set's results have."""
    return str(dataset.get("source") or dataset["file"])


def missing(suites: dict[str, Rows], n_splits: int, kept: KeptRows) -> Iterator[Missing]:
    """Yield all that is not yet kept, split by split, so that a part of the work is of use too."""
    done = {tuple(row[name] for name in kept.key) for row in kept.read()}
    for split in range(n_splits):
        for suite, rows in suites.items():
            for dataset in read_suite(suite, None):
                name = dataset_name(dataset)
                labels = [label for label in rows if (suite, name, label, str(split)) not in done]
                if labels:
                    yield Missing(suite, dataset, split, {label: rows[label] for label in labels})


def run(task: Missing, kept: KeptRows, folder: Path) -> list[str]:
    """Evaluate and keep each of the rows, and return a sentence on each that has failed.

    No run is stored. The cache in `folder` keeps the features and the networks.
    """
    failures = []
    settings = [*SETTINGS, f"output_dir='{folder / task.suite}'"]
    with session(import_dirs=()):
        for label, overrides in task.rows.items():
            title = f"{label} on split {task.split} of {task.name}"
            started = time.process_time()
            try:
                job = job_from([*task.overrides, *overrides, *settings])
                result = evaluate(job.experiment, job.cache, job.hardware, with_model=False)
            except UserError as error:
                failures.append(f"{title}: {error}")
                continue
            (metrics,) = collect_split_metrics(build_boards([measure_result(result)]))
            row = metrics.as_row() | {"suite": task.suite, "split": task.split, "label": label}
            with FileLock(folder / "results.lock"):
                kept.add([row])
            say(f"Kept {title}, after {time.process_time() - started:.1f} s of processor time.")
    return failures


def run_all(tasks: Sequence[Missing], kept: KeptRows, folder: Path, workers: int) -> list[str]:
    """Run the tasks, `workers` at once with one thread each, and return their failures."""
    folder.mkdir(parents=True, exist_ok=True)
    if workers == 1:
        return [failure for task in tasks for failure in run(task, kept, folder)]
    pool = ProcessPoolExecutor(workers, get_context("spawn"))
    try:
        futures = [pool.submit(run, task, kept, folder) for task in tasks]
        return [failure for future in futures for failure in future.result()]
    finally:
        pool.shutdown(cancel_futures=True)
