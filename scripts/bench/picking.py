"""The labels that herding needs beside random picks, and the cost of `pick` on a large pool.

Name `pool` or some suites to run only those. Features and rounds stay in $LABELS_OUTPUT.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from scripts.bench.measure import UQBENCH, measure
from scripts.bench.wrong_labels import ENCODER, OUTPUT
from uqbench.api.jobs import job_from
from uqbench.config.suites import as_override, read_suite
from uqbench.pipeline.evaluate import evaluate
from uqbench.pipeline.session import session
from uqbench.reporting.statistics import t_half_width
from uqbench.system.terminal import silenced

_SUITES = {"photos": (ENCODER,), "tables_small": (), "texts": ()}
_ABOUT_OOD = ("dataset", "borrow", "near", "faults", "holdout_column")
_SEEDS = range(3)
_LATER_ROUNDS = 8
_POOL_SIZE, _POOL_WIDTH = 100_000, 768
_ROWS_AT_ONCE = 5000  # a child's peak memory starts from its parent's, so stay small


def curves(overrides: list[str]) -> pd.DataFrame:
    """Return the mean accuracy of each picker, by the number of labels."""
    n_classes = job_from(overrides).experiment.data().task.n_classes
    start, step = max(20, 2 * n_classes), max(10, n_classes // 2)
    plan = f"active.start={start} active.step={step} active.budget={start + _LATER_ROUNDS * step}"
    rows = []
    for picker in ("herding", "random"):
        for seed in _SEEDS:
            job = job_from([*overrides, *plan.split(), f"active.score={picker}", f"seed={seed}"])
            rounds = evaluate(job.experiment, job.cache, with_model=False).rounds
            rows += [{"picker": picker, **figures} for figures in rounds]
    return pd.DataFrame(rows).pivot_table("accuracy", "labels", "picker")


def labels_to_reach(curve: pd.Series, level: float) -> float:
    """Interpolate the number of labels at which a curve first reaches the level."""
    first = int((curve >= level).argmax())
    around = curve.iloc[max(first - 1, 0) : first + 1]
    return float(np.interp(level, around, around.index))


def on_suite(suite: str) -> None:
    """The level is the last accuracy of random picks, or of herding if that is lower."""
    rows = {}
    for entry in read_suite(suite, None):
        options = [as_override(key, entry[key]) for key in entry if key not in _ABOUT_OOD]
        words = [f"dataset={entry['dataset']}", *options, *_SUITES[suite], "method=logistic"]
        with session(()), silenced():
            accuracy = curves([*words, f"output_dir='{OUTPUT}'"])
        last = accuracy.iloc[-1]
        needed = accuracy.apply(labels_to_reach, level=last.min())
        rows[entry.get("source") or entry["file"]] = {
            "labels": last.name,
            **last,
            "mean_gain": (accuracy.herding - accuracy.random).mean(),
            "label_ratio": needed.herding / needed.random,
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    logs, gains = np.log(table.label_ratio.to_numpy()), table.mean_gain.to_numpy()
    ratio, low, high = np.exp(logs.mean() + t_half_width(logs) * np.array([0, -1, 1]))
    print(table.round(3).to_string())
    print(
        f"{suite}: herding needs {ratio:.2f} of the labels ({low:.2f} to {high:.2f}), and gains "
        f"{gains.mean():+.3f} ± {t_half_width(gains):.3f} in accuracy over the rounds\n",
        flush=True,
    )


def on_large_pool() -> None:
    """The rows are as wide as DINOv2's features, and lie around ten centres."""
    random = np.random.default_rng(0)
    centres = random.normal(0, 0.15, (10, _POOL_WIDTH))

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        labels = random.integers(10, size=count)
        return random.normal(centres[labels]).astype(np.float32), labels

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        inputs, labels = draw(1000)
        np.savez(folder / "labelled.npz", x=inputs, y=labels)
        header = {"descr": "<f4", "fortran_order": False, "shape": (_POOL_SIZE, _POOL_WIDTH)}
        with (folder / "pool.npy").open("wb") as stream:
            np.lib.format.write_array_header_1_0(stream, header)
            for _ in range(_POOL_SIZE // _ROWS_AT_ONCE):
                stream.write(draw(_ROWS_AT_ONCE)[0].tobytes())
        data = ("dataset=arrays", "dataset.path=labelled.npz", "figures=false")
        measure(*UQBENCH, "choose", *data, "method=logistic", folder=folder)
        words = ("pick", "pool.npy", "--count", 100, "--out", "next.csv")
        for name, run in {"with a run": ("--run", "outputs/chosen"), "with none": ()}.items():
            cost = measure(*UQBENCH, *words, *run, folder=folder)
            print(f"100 of {_POOL_SIZE:,} rows of {_POOL_WIDTH} features, {name}: {cost}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("pool", *_SUITES):
        if name == "pool":
            on_large_pool()
        else:
            on_suite(name)
