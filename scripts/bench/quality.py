"""Whether speed has cost quality: the core methods over five seeds, beside the last release.

It needs the CSV files that it names in $UQBENCH_DATA/tables. Name data sets to run only those.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from scripts.bench.measure import ROOT, UQBENCH, last_release, measure

_SWEEP = ("-m", "method=ddu,natpn,gvbll,hetnet,laplace", "seed=range(5)", "figures=false")
_MANY_ROWS, _SAMPLE = 5000, 3000
_TABLES = {
    "german-credit": ["dataset.label=class"],
    "heart-cleveland": ["dataset.label=disease"],
    "segment": ["dataset.label=class", "dataset.holdout=[sky]"],
    "spambase": ["dataset.label=class"],
    "covertype": ["dataset.label=Cover_Type", "dataset.holdout=[7]"],
    "bank-marketing": ["dataset.label=y"],
    "credit-default": ["dataset.label=default"],
}
_AT_RANDOM = ("dataset.group=null", "dataset.time=null")  # so that both have the same test rows


def overrides(name: str, scratch: Path) -> list[str]:
    if name not in _TABLES:
        return [f"dataset={name}"]
    table = pd.read_csv(Path(os.environ["UQBENCH_DATA"], "tables", f"{name}.csv"))
    table = table.sample(_SAMPLE, random_state=0) if len(table) > _MANY_ROWS else table
    table.to_csv(file := scratch / f"{name}.csv", index=False)
    return ["dataset=table", f"dataset.path='{file}'", *_AT_RANDOM, *_TABLES[name]]


def holds(name: str, release: Path) -> bool:
    with TemporaryDirectory() as scratch:
        then, now = (Path(scratch, side) for side in ("then", "now"))
        command = (*UQBENCH, *_SWEEP, *overrides(name, Path(scratch)))
        for folder, source in ((then, release), (now, ROOT)):
            measure(*command, f"output_dir='{folder}'", source=source)
        print(f"-- {name}", flush=True)
        return not subprocess.run([*UQBENCH, "compare", then, now], cwd=ROOT).returncode


if __name__ == "__main__":
    with last_release() as source:
        names = sys.argv[1:] or ("mnist", "noisy_moons", *_TABLES)
        worse = [name for name in names if not holds(name, source)]
    sys.exit(f"Worse than the last release on: {', '.join(worse)}" if worse else 0)
