"""uqbench beside probly, Lightning-UQ-Box and laplace-torch, on the same work.

The first two live in an environment of their own, $PEERS_VENV (default .venv-peers), which is built
with $PEERS_PYTHON (default python3.12). laplace-torch is the project's own test dependency.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from platformdirs import user_cache_path

from scripts.bench.measure import ROOT, UQBENCH, Cost, alternate, measure, quality, typical

_SCRIPTS = ROOT / "scripts" / "peers"
_OURS = (sys.executable, "-m", "scripts.bench.our_side")
_TUTORIALS = ("gvbll", "ddu", "natpn", "hetnet", "laplace")  # the longest first
_ON_MNIST = ("ddu", "natpn")
_DATA = Path(os.environ.get("UQBENCH_DATA") or user_cache_path("uqbench")).resolve()
_VENV = Path(os.environ.get("PEERS_VENV", ROOT / ".venv-peers")).resolve()


def install() -> None:
    if not (_VENV / "bin" / "python").exists():
        subprocess.run(
            [os.environ.get("PEERS_PYTHON", "python3.12"), "-m", "venv", _VENV], check=True
        )
    pip = [_VENV / "bin" / "python", "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "--requirement", _SCRIPTS / "requirements.txt"], check=True)


def peer(
    script: str,
    *arguments: object,
    python: object = _VENV / "bin/python",
    folder: Path | None = None,
) -> Cost:
    cost = measure(
        python, _SCRIPTS / f"{script}.py", "--data", _DATA, "--out", ".", *arguments, folder=folder
    )
    # Scoring fresh points is this benchmark's addition, and no part of a tutorial.
    return cost._replace(seconds=cost.seconds - cost.report.get("quality_seconds", 0))


def tutorials() -> None:
    def ours(names: Sequence[str], flags: Sequence[str], seed: int) -> Cost:
        presets = ",".join(f"tutorial_{name}" for name in names)
        return measure(*UQBENCH, *flags, f"experiment={presets}", f"seed={seed}")

    def theirs(name: str, flags: Sequence[str], seed: int) -> Cost:
        return peer(f"tutorial_{name}", *flags, "--seed", seed)

    sweeps = {"one sweep": ["-m"], "one sweep with workers=1": ["-m", "workers=1"]}
    sides = {name: partial(ours, _TUTORIALS, flags) for name, flags in sweeps.items()}
    for name in _TUTORIALS:
        sides[f"{name}, uqbench"] = partial(ours, [name], [])
        sides[f"{name}, peer"] = partial(theirs, name, [])
        if name in _ON_MNIST:
            sides[f"{name}, peer in memory"] = partial(theirs, name, ["--in-memory"])
    costs = alternate(sides)
    swept = {name: typical(costs.pop(name)) for name in sweeps}
    for name, each in costs.items():
        rows = [cost.rows[0] if cost.rows else cost.report for cost in each]
        print(f"{name}: {typical(each)}, {quality(rows, 'accuracy', 'nll', 'ece')}")
    total = sum(typical(costs[f"{name}, peer"]).seconds for name in _TUTORIALS)
    print(f"five tutorials, peers: {total:.0f} s")
    for name, cost in swept.items():
        print(f"five tutorials, {name}: {cost.seconds:.1f} s ({total / cost.seconds:.1f} times)")


def _inner_seconds(costs: Sequence[Cost], *steps: str) -> float:
    return median(sum(cost.report[f"{step}_seconds"] for step in steps) for cost in costs)


def last_layer(structure: str, folder: Path) -> None:
    def ours(_: int) -> Cost:
        return measure(*_OURS, "laplace", structure, folder=folder)

    def theirs(flags: Sequence[object], _: int) -> Cost:
        arguments = ("--weights", "weights.pt", "--structure", structure, *flags)
        return peer("laplace_last_layer", *arguments, python=sys.executable, folder=folder)

    same_prior = ("--prior-precision", ours(0).report["tuned_prior_precision"])
    costs = alternate(
        {
            "uqbench": ours,
            "peer": partial(theirs, []),
            "peer in memory": partial(theirs, ["--in-memory", *same_prior]),
        }
    )
    our_seconds = _inner_seconds(costs["uqbench"], "total")
    for name, each in costs.items():
        seconds = (
            our_seconds if name == "uqbench" else _inner_seconds(each, "fit", "tune", "predict")
        )
        scores = quality([cost.report for cost in each], "nll", "ece", "tuned_prior_precision")
        peak = typical(each).gigabytes
        timing = f"{seconds:.2f} s ({seconds / our_seconds:.1f} times)"
        print(f"{structure}, {name}: {timing}, {peak:.2f} GB, {scores}")
    gap = np.abs(np.load(folder / "ours.npy") - np.load(folder / "probs.npy")).max()
    print(f"{structure}: at the same prior precision, probabilities differ by at most {gap:.1e}")


def laplace() -> None:
    with tempfile.TemporaryDirectory() as folder:
        measure(*_OURS, "train", folder=Path(folder))
        for structure in ("kron", "full"):
            last_layer(structure, Path(folder))


def hetnet() -> None:
    costs = alternate(
        {"uqbench": lambda _: measure(*_OURS, "hetnet"), "probly": lambda _: peer("hetnet_predict")}
    )
    seconds = {name: _inner_seconds(each, "predict") for name, each in costs.items()}
    for name, each in costs.items():
        ratio, peak = seconds[name] / seconds["uqbench"], typical(each).gigabytes
        print(
            f"Het-Net prediction, {name}: {seconds[name]:.2f} s ({ratio:.1f} times), {peak:.2f} GB"
        )


def main() -> None:
    parts = {"hetnet": hetnet, "laplace": laplace, "tutorials": tutorials}
    install()
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
