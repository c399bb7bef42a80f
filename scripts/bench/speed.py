"""Sweeps, reading and the shipped script, beside the last release. Name parts to run only those.

`folds` needs the CSV file that it names in $UQBENCH_DATA/tables.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.bench.measure import (
    RELEASE,
    ROOT,
    UQBENCH,
    alternate,
    last_release,
    measure,
    typical,
)

_CORE = ("ddu", "natpn", "gvbll", "hetnet", "laplace")
_TABLES = Path(os.environ.get("UQBENCH_DATA", ""), "tables")
# It adds up the time in which the command's own process and its workers read data.
_TIMING_READS = """
import time
from uqbench.cli.main import main
from uqbench.data.user.base import UserData
load = UserData.load
def timed(*given):
    started = time.perf_counter()
    data = load(*given)
    with open("reads", "a") as file:
        print(time.perf_counter() - started, file=file)
    return data
UserData.load = timed
main()
"""
_WRITING_WIDE = """
import numpy as np, pandas as pd
x, noise = np.split(np.random.default_rng(0).normal(size=(1000, 2001)).round(4), [2000], axis=1)
table = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :5].sum(axis=1) + noise[:, 0] > 0)
table.to_csv("t.csv", index=False)
"""
_WRITING_LONG = """
from pathlib import Path
from scripts.bench.table import write_table
write_table(Path("t.csv"), 20_000), write_table(Path("new.csv"), 1_000_000)
"""


def beside(release: Path, *overrides: str) -> None:
    sides = {
        name: lambda _, source=source: measure(*UQBENCH, *overrides, source=source)
        for name, source in (("now", ROOT), ("then", release))
    }
    now, then = map(typical, alternate(sides).values())
    print(f"{now}; release {RELEASE}: {then} ({then.seconds / now.seconds:.2f} times)")


def single_run(release: Path) -> None:
    beside(release)


def tutorials(release: Path) -> None:
    beside(release, "-m", f"experiment={','.join(f'tutorial_{name}' for name in _CORE)}")


def folds(release: Path) -> None:
    table = ("dataset=table", f"dataset.path='{_TABLES}/german-credit.csv'", "dataset.label=class")
    beside(release, "-m", "method=softmax,ensemble", *table, "dataset.folds=5")


def make_run(release: Path) -> None:
    beside(release, "experiment=quickstart", "dataset=noisy_moons")


def reading(_: Path) -> None:
    with TemporaryDirectory() as scratch:
        measure(sys.executable, "-c", _WRITING_WIDE, folder=(folder := Path(scratch)))
        table = ("dataset=table", "dataset.path=t.csv", "dataset.label=y")
        cost = measure(sys.executable, "-c", _TIMING_READS, "choose", *table, folder=folder)
        reads = sum(map(float, (folder / "reads").read_text().split()))
    print(f"choose on 2,000 columns: {cost}, of which reading is {reads / cost.seconds:.1%}")


def shipped(release: Path) -> None:
    with TemporaryDirectory() as scratch:
        measure(sys.executable, "-c", _WRITING_LONG, folder=(folder := Path(scratch)))
        table, costs = ("dataset=table", "dataset.path=t.csv", "dataset.label=label"), []
        for name, source in (("now", ROOT), ("then", release)):
            place = {"folder": folder, "source": source}
            measure(*UQBENCH, *table, f"output_dir={name}_runs", "figures=false", **place)
            measure(
                *UQBENCH, "ship", *folder.glob(f"{name}_runs/runs/*/*/*/*"), "--out", name, **place
            )
            script = (sys.executable, f"{name}/predict.py", "new.csv", "--out", f"{name}.csv")
            costs.append(measure(*script, **place))
    now, then = costs
    print(f"a million rows: {now}; release: {then} ({then.seconds / now.seconds:.2f} times)")


if __name__ == "__main__":
    parts = {f.__name__: f for f in (single_run, tutorials, folds, make_run, reading, shipped)}
    with last_release() as source:
        for part in sys.argv[1:] or parts:
            print(f"-- {part}", flush=True)
            parts[part](source)
