"""The labels that herding needs beside random picks, and the cost of `pick` on a large pool.

Name `pool` or some suites to run only those. Features and rounds stay in $LABELS_OUTPUT.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from scripts.bench.measure import UQBENCH, measure
from scripts.bench.wrong_labels import ENCODER, OUTPUT
from uqbench.api.jobs import job_from
from uqbench.config.suites import as_override, read_suite
from uqbench.engine import active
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


def curve(overrides: list[str], picker: str) -> pd.Series:
    """Return a picker's mean accuracy, by the number of labels."""
    n_classes = job_from(overrides).experiment.data().task.n_classes
    start, step = max(20, 2 * n_classes), max(10, n_classes // 2)
    plan = f"active.start={start} active.step={step} active.budget={start + _LATER_ROUNDS * step}"
    rows = []
    for seed in _SEEDS:
        job = job_from([*overrides, *plan.split(), f"active.score={picker}", f"seed={seed}"])
        rows += evaluate(job.experiment, job.cache, with_model=False).rounds
    return pd.DataFrame(rows).groupby("labels").accuracy.mean()


def labels_to_reach(curve: pd.Series, level: float) -> float:
    """Interpolate the number of labels at which a curve first reaches the level."""
    first = int((curve >= level).argmax())
    around = curve.iloc[max(first - 1, 0) : first + 1]
    return float(np.interp(level, around, around.index))


def compared(herding: pd.Series, random: pd.Series) -> dict[str, float]:
    """The level is the last accuracy of random picks, or of herding if that is lower."""
    level = min(herding.iloc[-1], random.iloc[-1])
    return {
        "labels": herding.index[-1],
        "herding": herding.iloc[-1],
        "random": random.iloc[-1],
        "mean_gain": (herding - random).mean(),
        "label_ratio": labels_to_reach(herding, level) / labels_to_reach(random, level),
    }


def summarise(title: str, rows: dict[str, dict[str, float]]) -> None:
    table = pd.DataFrame.from_dict(rows, orient="index")
    logs, gains = np.log(table.label_ratio.to_numpy()), table.mean_gain.to_numpy()
    ratio, low, high = np.exp(logs.mean() + t_half_width(logs) * np.array([0, -1, 1]))
    print(table.round(3).to_string())
    print(
        f"{title}: herding needs {ratio:.2f} of the labels ({low:.2f} to {high:.2f}), and gains "
        f"{gains.mean():+.3f} ± {t_half_width(gains):.3f} in accuracy over the rounds\n",
        flush=True,
    )


def on_suite(suite: str) -> None:
    """Compare herding as it is, and from the first round of the random picks."""
    from_own_start, from_same_start = {}, {}
    for entry in read_suite(suite, None):
        name = entry.get("source") or entry["file"]
        options = [as_override(key, entry[key]) for key in entry if key not in _ABOUT_OOD]
        words = [f"dataset={entry['dataset']}", *options, *_SUITES[suite], "method=logistic"]
        words.append(f"output_dir='{OUTPUT}'")
        with session(()), silenced():
            random = curve(words, "random")
            from_own_start[name] = compared(curve(words, "herding"), random)
            with patch.object(active, "_HERDED_AT_FIRST", 0):
                from_same_start[name] = compared(curve(words, "herding"), random)
    summarise(suite, from_own_start)
    summarise(f"{suite}, from the same first round", from_same_start)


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
