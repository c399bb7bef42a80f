"""Whether speed has cost quality: the core methods over five seeds, beside the last release.

It needs the CSV files that it names in $UQBENCH_DATA/tables. Name data sets to run only those.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from scipy.stats import ttest_ind

from scripts.bench.measure import ROOT, UQBENCH, last_release, measure

_SWEEP = ("-m", "method=ddu,natpn,gvbll,hetnet,laplace", "seed=range(5)", "figures=false")
_MARGIN = 0.01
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


def losses(now: pd.DataFrame, then: pd.DataFrame) -> Iterator[tuple[str, float, float]]:
    """For each method and metric, how much worse it is now, and the low end of its 95% interval."""
    for metric in ("nll", *then.filter(regex="^auroc_")):
        for method in then.method.unique():
            sign = 1 if metric == "nll" else -1
            new, old = (
                sign * side[metric][side.method == method].astype(float) for side in (now, then)
            )
            low, _ = ttest_ind(new, old, equal_var=False).confidence_interval()
            yield f"{method} {metric}", new.mean() - old.mean(), low


if __name__ == "__main__":
    with last_release() as release, TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or ("mnist", "noisy_moons", *_TABLES):
            command = (*UQBENCH, *_SWEEP, *overrides(name, Path(scratch)))
            now, then = (
                pd.DataFrame(measure(*command, source=own).rows) for own in (ROOT, release)
            )
            for check, loss, low in losses(now, then):
                print(f"{name}, {check}: {loss:+.4f}", "WORSE" * int(low > _MARGIN), flush=True)
