"""`uqbench choose` beside release aa382d5, on the tables and outer test sets of `best_model`.

It also times the search for dependent rows. Name some tables to run only those.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from scripts.bench.best_model import WITH_A_NUMBER, WITH_CLASSES, ours, write_outer_split
from scripts.bench.measure import ROOT, last_release, measure

# It reads the table in a fresh process, with the search and without, so that imports count too.
_TIMING_THE_SEARCH = """
import json, sys, time
from uqbench.api.jobs import job_from
job = job_from(["method=boosting", "dataset=table", *sys.argv[1:]])
started = time.perf_counter()
job.experiment.data()
print(json.dumps({"seconds": time.perf_counter() - started}))
"""


def search_seconds(folder: Path, option: str) -> float:
    reading = (sys.executable, "-c", _TIMING_THE_SEARCH, "dataset.path=train.csv")
    on, off = (
        measure(*reading, f"dataset.{option}=y", *words, folder=folder).report["seconds"]
        for words in ((), ("dataset.group=null", "dataset.time=null"))
    )
    return on - off


def compared(name: str, release: Path) -> dict[str, object]:
    option, row = "label" if name in WITH_CLASSES else "target", {"table": name}
    for side, source in (("then", release), ("now", ROOT)):
        with TemporaryDirectory() as scratch:
            answers = write_outer_split(name, folder := Path(scratch))
            result = ours(folder, option, answers, source)
            row |= {f"{key}_{side}": value for key, value in result.items()}
            if side == "now":
                row["search_s"] = search_seconds(folder, option)
    print(json.dumps(row), flush=True)
    return row


def summary(rows: pd.DataFrame) -> str:
    same = rows[rows.split_by_now == rows.split_by_then]
    ratios, shares = same.uqbench_now / same.uqbench_then, rows.search_s / rows.uqbench_s_now
    return (
        f"split changed: {', '.join(sorted(set(rows.table) - set(same.table))) or 'none'}\n"
        f"loss over the release's on the other {len(same)}: geometric mean "
        f"{np.exp(np.log(ratios).mean()):.4f}, from {ratios.min():.3f} to {ratios.max():.3f}\n"
        f"time over the release's: {rows.uqbench_s_now.sum() / rows.uqbench_s_then.sum():.3f}\n"
        f"the search's share of the time: {rows.search_s.sum() / rows.uqbench_s_now.sum():.3f}, "
        f"and at most {shares.max():.3f}"
    )


if __name__ == "__main__":
    with last_release() as source:
        names = sys.argv[1:] or (*WITH_CLASSES, *WITH_A_NUMBER)
        print(summary(pd.DataFrame(compared(name, source) for name in names)))
