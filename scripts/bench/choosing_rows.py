"""How the time of `uqbench choose` grows with ten times the rows of a table."""

from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.bench.measure import UQBENCH, Cost, measure
from scripts.bench.table import write_table

_ROWS = 6000  # enough to need no folds, which would make the smaller table the slower


def choose_on(n_rows: int) -> Cost:
    with TemporaryDirectory() as folder:
        write_table(file := Path(folder, "table.csv"), n_rows)
        options = ("dataset=table", f"dataset.path='{file}'", "dataset.label=label")
        cost = measure(*UQBENCH, "choose", *options)
    print(f"{n_rows:,} rows: {cost}", flush=True)
    return cost


if __name__ == "__main__":
    small, large = choose_on(_ROWS), choose_on(10 * _ROWS)
    print(f"ten times the rows: {large.seconds / small.seconds:.1f} times the time")
