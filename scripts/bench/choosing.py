"""What `uqbench choose` costs on a small table and a large one, and its shipped blend for one row.

It needs tables/german-credit.csv in $UQBENCH_DATA.
"""

import csv
import json
import os
import runpy
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from scripts.bench.measure import UQBENCH, measure
from scripts.bench.table import write_table

_MANY_ROWS, _TIMED_ROWS = 60_000, 1000


def choose_and_ship(file: Path, label: str) -> None:
    with TemporaryDirectory() as scratch:
        folder, table = Path(scratch), ("dataset=table", f"dataset.path='{file}'")
        cost = measure(*UQBENCH, "choose", *table, f"dataset.label={label}", folder=folder)
        members = json.loads((folder / "outputs/chosen/choice.json").read_text())["members"]
        measure(*UQBENCH, "ship", "outputs/chosen", "--out", "model", folder=folder)
        predict, seconds = runpy.run_path(str(folder / "model/predict.py"))["predict"], []
        with file.open() as lines:
            for row in list(csv.DictReader(lines))[:_TIMED_ROWS]:
                started = time.perf_counter()
                predict(row)
                seconds.append(time.perf_counter() - started)
    latency = f"{1000 * median(seconds):.2f} ms for a raw row"
    print(f"{file.name}: {cost}, {len(members)} members, {latency}", flush=True)


if __name__ == "__main__":
    choose_and_ship(Path(os.environ["UQBENCH_DATA"], "tables/german-credit.csv").resolve(), "class")
    with TemporaryDirectory() as folder:
        write_table(large := Path(folder, f"{_MANY_ROWS}-rows.csv"), _MANY_ROWS)
        choose_and_ship(large, "label")
