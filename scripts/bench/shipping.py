"""A shipped DDU on a table and on texts, in an environment without torch."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.bench.measure import UQBENCH, measure

# Its own peak memory is read from the system, since a child's figure starts from its parent's.
_SERVE = """
import csv, importlib.util, re, sys, time
from shipped.predict import predict
assert not importlib.util.find_spec("torch")
rows, seconds = list(csv.DictReader(open("new.csv"))), []
for row in rows:
    started = time.perf_counter()
    predict(row)
    seconds.append(time.perf_counter() - started)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(f"one raw row: {1000 * sorted(seconds)[len(rows) // 2]:.2f} ms; peak {peak / 1000:.0f} MB")
"""


def python_without_torch(folder: Path, package: str) -> Path:
    """Make an environment with NumPy, onnxruntime and one more package, and return its Python."""
    uv, python = Path(sys.executable).with_name("uv"), folder / "env" / "bin" / "python"
    for command in (
        [uv, "venv", "--quiet", "--python", sys.executable, "env"],
        [uv, "pip", "install", "--quiet", "--python", python, "numpy", "onnxruntime", package],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return python


def serve(folder: Path, *data: str) -> None:
    """On the rows of new.csv."""
    import pandas as pd

    python = python_without_torch(folder, "tokenizers")
    measure(*UQBENCH, *data, "figures=false", folder=folder)
    (run,) = folder.glob("outputs/runs/*/*/*/seed0")
    measure(*UQBENCH, "ship", run, "--out", "shipped", folder=folder)
    measure(*UQBENCH, "predict", run, "new.csv", "--out", "ours.csv", folder=folder)
    for command in (
        [python, "shipped/predict.py", "new.csv", "--out", "theirs.csv"],
        [python, "-c", _SERVE],
    ):
        subprocess.run(command, cwd=folder, check=True)
    ours, theirs = (
        pd.read_csv(folder / f"{side}.csv").select_dtypes(float) for side in ("ours", "theirs")
    )
    gaps = (ours - theirs).abs()
    print(
        f"largest gap to predict: {gaps.filter(like='prob_').max().max():.0e} in a probability, "
        f"and {(gaps / ours.abs().clip(lower=1)).max().max():.0e} of a score"
    )


def main() -> None:
    import pandas as pd

    from scripts.bench.table import write_table
    from uqbench.api.jobs import job_of
    from uqbench.config.plan import make_plan

    with TemporaryDirectory() as scratch:
        write_table((folder := Path(scratch)) / "table.csv", 20_000)
        pd.read_csv(folder / "table.csv")[:2000].to_csv(folder / "new.csv", index=False)
        serve(folder, "dataset=table", "dataset.path=table.csv", "dataset.label=label")
    with TemporaryDirectory() as scratch:
        (request,) = make_plan(["dataset=clinc150"], sweeps=False).requests
        texts = job_of(request).experiment.data().splits["test"].inputs["text"]
        pd.DataFrame({"text": texts}).to_csv(Path(scratch, "new.csv"), index=False)
        serve(Path(scratch), "dataset=clinc150")


if __name__ == "__main__":
    main()
