"""What a sweep costs beyond its jobs."""

import subprocess
import tempfile
import time
from pathlib import Path

from scripts.bench.measure import ROOT, UQBENCH, alternate, measure, typical
from uqbench.results.record import RunKey
from uqbench.results.store import Store

_TINY = ("method=softmax", "trainer=smoke", "figures=false", "workers=1")
_TWELVE = ("-m", "dataset=mnist", "method=softmax,ddu,laplace,mahalanobis", "seed=0,1,2")


def parallel() -> None:
    costs = alternate(
        {
            "serial": lambda _: measure(*UQBENCH, *_TWELVE, "workers=1"),
            "workers": lambda _: measure(*UQBENCH, *_TWELVE),
        }
    )
    serial, workers = (typical(each).seconds for each in costs.values())
    print(f"12 MNIST jobs: serial {serial:.0f} s, workers {workers:.0f} s ({workers / serial:.2f})")


def smoke() -> None:
    subprocess.run(["make", "--silent", "install"], cwd=ROOT, check=True)
    print(f"make smoke: {measure('make', '-C', ROOT, 'smoke')}")


def many_jobs() -> None:
    with tempfile.TemporaryDirectory() as folder:
        few = measure(*UQBENCH, "-m", *_TINY, "seed=range(20)")
        many = measure(*UQBENCH, "-m", *_TINY, "seed=range(200)", folder=Path(folder))
        print(f"20 jobs in one process: {few}; 200 jobs: {many}")
        again = measure(*UQBENCH, "-m", *_TINY, "seed=range(100)", folder=Path(folder))
        print(f"repeating 100 finished jobs: {again}")


def crowded_folder() -> None:
    """Times the step that depends on the folder; a whole process varies by more than it costs."""
    with tempfile.TemporaryDirectory() as folder:
        measure(*UQBENCH, *_TINY, folder=Path(folder))
        store = Store(Path(folder, "outputs"))
        record = store.folders()[0].record()

        def add(seed: int) -> float:
            key = RunKey("digits", "mlp", "softmax", "added", seed)
            started = time.perf_counter()
            with store.staging(key) as staged:
                staged.write_record(record)
                store.publish(key, staged)
            return time.perf_counter() - started

        empty, text = add(0), (store.folders()[0].path / "run.json").read_text()
        for index in range(5000):
            run = store.folder(RunKey("digits", "mlp", "softmax", f"{index // 5:08x}", index % 5))
            run.path.mkdir(parents=True)
            (run.path / "run.json").write_text(text)
        store.refresh_table([])
        print(f"storing a run: {empty:.3f} s beside one other, {add(1):.3f} s beside 5,000")


def main() -> None:
    for benchmark in (crowded_folder, many_jobs, smoke, parallel):
        benchmark()


if __name__ == "__main__":
    main()
