"""Whether speed has cost quality: the core methods over five seeds, beside the last release.

It needs the CSV files that it names in $UQBENCH_DATA/tables. Name data sets to run only those.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from scipy.stats import ttest_ind

from scripts.bench.measure import ROOT, UQBENCH, last_release, measure

_SWEEP = ("-m", "method=ddu,natpn,gvbll,hetnet,laplace", "seed=range(5)", "figures=false")
_MARGIN = 0.01
_TABLES = {
    "german-credit": ["dataset.label=class"],
    "heart-cleveland": ["dataset.label=disease"],
    "segment": ["dataset.label=class", "dataset.holdout=[sky]"],
    "spambase": ["dataset.label=class"],
    "covertype": ["dataset.label=Cover_Type", "dataset.holdout=[7]", "dataset.limit=3000"],
    "bank-marketing": ["dataset.label=y", "dataset.limit=3000"],
    "credit-default": ["dataset.label=default", "dataset.limit=3000"],
}
_AT_RANDOM = ("dataset.group=null", "dataset.time=null")  # so that both have the same test rows


def data_sets() -> dict[str, list[str]]:
    folder = Path(os.environ["UQBENCH_DATA"], "tables").resolve()
    tables = {
        name: ["dataset=table", f"dataset.path='{folder}/{name}.csv'", *_AT_RANDOM, *options]
        for name, options in _TABLES.items()
    }
    return {name: [f"dataset={name}"] for name in ("mnist", "noisy_moons")} | tables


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
    with last_release() as release:
        for name in sys.argv[1:] or data_sets():
            command = (*UQBENCH, *_SWEEP, *data_sets()[name])
            now, then = (
                pd.DataFrame(measure(*command, source=own).rows) for own in (ROOT, release)
            )
            for check, loss, low in losses(now, then):
                print(f"{name}, {check}: {loss:+.4f}", "WORSE" * int(low > _MARGIN), flush=True)
