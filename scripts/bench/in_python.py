"""`wrap`, one row through a wrapped model, and 100,000 rows from Python, beside release aa382d5.

Each figure is the median of warm calls in one process. It needs adult-train.csv in
$UQBENCH_DATA/tables. Name `wrapping` or `many_rows` to run only that part.
"""

import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from scripts.bench.measure import (
    RELEASE,
    ROOT,
    UQBENCH,
    Cost,
    alternate,
    last_release,
    measure,
    typical,
)

_ADULT = Path(os.environ.get("UQBENCH_DATA", ""), "tables", "adult-train.csv").resolve()

_TIMER = """
import json, statistics, sys, time, warnings
import numpy as np, pandas as pd
import uqbench
warnings.simplefilter("ignore")
def milliseconds(call, repeats):
    call()
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)
"""
# Each of the next two defines 4,000 rows `x`, their labels `y`, and an unfitted `model`.
_TEN_NUMBERS = """
from sklearn.ensemble import HistGradientBoostingClassifier
rng = np.random.default_rng(0)
x = pd.DataFrame(rng.normal(size=(4000, 10))).add_prefix("x")
y = (x.x0 + x.x1 * x.x2 + rng.normal(size=4000) > 0).astype(int)
model = HistGradientBoostingClassifier(random_state=0)
"""
_PIPELINE_ON_ADULT = """
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
x = pd.read_csv(sys.argv[1]).sample(4000, random_state=0, ignore_index=True)
y = x.pop("income")
one_hot = OneHotEncoder(handle_unknown="ignore"), list(x.select_dtypes(exclude="number"))
encoder = make_column_transformer(one_hot, remainder=StandardScaler())
model = make_pipeline(encoder, LogisticRegression(max_iter=1000))
"""
_TIMING_WRAP = """
model.fit(x[:2000], y[:2000])
wrap = lambda: uqbench.wrap(model, data=x[2000:], label=y[2000:])
wrapped, row = wrap(), x[:1]
print(json.dumps({
    "wrap": milliseconds(wrap, 7),
    "row": milliseconds(lambda: wrapped.predict(row), 300),
    "alone": milliseconds(lambda: model.predict_proba(row), 300),
}))
"""
_WRITING_MANY_ROWS = """
import sys, pandas as pd
rows = pd.read_csv(sys.argv[1]).drop(columns="income")
rows.sample(100_000, replace=True, random_state=0).to_csv("new.csv", index=False)
"""
_TIMING_MANY_ROWS = """
model, rows = uqbench.load(sys.argv[1]), pd.read_csv("new.csv")
print(json.dumps({"predict": milliseconds(lambda: model.predict(rows), 3)}))
"""


def typical_ms(costs: list[Cost], name: str) -> float:
    return median(cost.report[name] for cost in costs)


def wrapping(release: Path) -> None:
    """Time `wrap` on 2,000 rows, and one row through its model."""
    cases = {"boosting on ten numbers": _TEN_NUMBERS, "a pipeline on Adult": _PIPELINE_ON_ADULT}
    for title, setup in cases.items():
        command = (sys.executable, "-c", _TIMER + setup + _TIMING_WRAP, _ADULT)
        sides = {
            name: lambda _, command=command, source=source: measure(*command, source=source)
            for name, source in (("now", ROOT), ("then", release))
        }
        now, then = alternate(sides).values()
        wrap_now, wrap_then = typical_ms(now, "wrap"), typical_ms(then, "wrap")
        print(
            f"{title}: wrap takes {wrap_now:.0f} ms; release {RELEASE}: {wrap_then:.0f} ms "
            f"({wrap_then / wrap_now:.2f} times)"
        )
        for name, costs in (("now", now), (f"release {RELEASE}", then)):
            row, alone = typical_ms(costs, "row"), typical_ms(costs, "alone")
            print(f"  one row, {name}: {row:.2f} ms, or {row - alone:.2f} over the model alone")


def many_rows(release: Path) -> None:
    """Time 100,000 rows of Adult through `choose`'s model, from Python and by its shipped script.

    The release chooses the model, so that both sides predict with the same one.
    """
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        table = ("dataset=table", f"dataset.path='{_ADULT}'", "dataset.label=income")
        measure(*UQBENCH, "choose", *table, "figures=false", folder=folder, source=release)
        measure(sys.executable, "-c", _WRITING_MANY_ROWS, _ADULT, folder=folder)
        in_python = (sys.executable, "-c", _TIMER + _TIMING_MANY_ROWS, "outputs/chosen")
        for name, source in (("now", ROOT), (f"release {RELEASE}", release)):
            shipped = folder / f"shipped {name}"
            measure(
                *UQBENCH, "ship", "outputs/chosen", "--out", shipped, folder=folder, source=source
            )
            script = (sys.executable, shipped / "predict.py", "new.csv", "--out", f"{name}.csv")
            sides = {
                side: lambda _, words=words, source=source: measure(
                    *words, folder=folder, source=source
                )
                for side, words in (("python", in_python), ("script", script))
            }
            costs = alternate(sides)
            print(
                f"100,000 rows, {name}: {typical_ms(costs['python'], 'predict') / 1000:.2f} s from "
                f"Python; the shipped script takes {typical(costs['script']).seconds:.2f} s"
            )


if __name__ == "__main__":
    parts = {"wrapping": wrapping, "many_rows": many_rows}
    with last_release() as source:
        for part in sys.argv[1:] or parts:
            parts[part](source)
