"""Time and peak memory of `uqbench dataset=table`, at two sizes and beside the last release."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from scripts.bench.measure import RELEASE, ROOT, UQBENCH, Cost, last_release, measure, quality

_ROWS_AT_ONCE = 20_000  # a child's peak memory starts from its parent's, so stay small


def write_table(file: Path, n_rows: int) -> None:
    """Eight columns of numbers that seldom repeat, one with gaps; two categories; three classes."""
    generator = np.random.default_rng(0)
    for start in range(0, n_rows, _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, n_rows - start)
        labels = generator.integers(3, size=count)
        numbers = generator.normal(labels[:, None] / 2, size=(count, 8))
        numbers[generator.random(count) < 0.02, 0] = np.nan
        frame = pd.DataFrame(numbers.round(6)).add_prefix("x")
        frame["site"] = generator.choice(["north", "east", "south", "west"], count)
        frame["device"] = generator.choice(list("abcdef"), count)
        frame["label"] = np.array(["low", "middle", "high"])[labels]
        frame.to_csv(file, mode="a", header=not start, index=False)


def main() -> None:
    with TemporaryDirectory() as folder, last_release() as release:

        def run_on(name: str, source: Path = ROOT) -> Cost:
            options = ("dataset=table", f"dataset.path='{folder}/{name}'", "dataset.label=label")
            return measure(*UQBENCH, *options, source=source)

        write_table(Path(folder, "small.csv"), 100_000)
        write_table(Path(folder, "large.csv"), 1_000_000)
        small, large, then = run_on("small.csv"), run_on("large.csv"), run_on("large.csv", release)
    print(f"100,000 rows: {small}; 1,000,000 rows: {large}, {quality(large.rows, 'nll')}")
    print(
        f"ten times the rows: {large.seconds / small.seconds:.1f} times the time, "
        f"{large.gigabytes / small.gigabytes:.1f} times the memory"
    )
    print(
        f"release {RELEASE}: {then}, {quality(then.rows, 'nll')}; "
        f"now {large.seconds / then.seconds:.2f} of its time"
    )


if __name__ == "__main__":
    main()
