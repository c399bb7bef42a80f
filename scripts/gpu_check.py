"""Run every method on a real GPU: python -m scripts.gpu_check [DEVICE]. It needs no download.

Each run must finish, repeat bit for bit in a fresh folder, score about as the same run on the CPU
does, and give the same predictions when its model is loaded on the CPU.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_digits

import uqbench

_ROOT = Path(__file__).resolve().parents[1]
_EVERY_METHOD = "method=glob(*)"
_LOADED_GAP = 1e-3  # in a probability
_ACCURACY_GAP = 0.06  # dropout and sampling draw other numbers on a GPU, so it is another seed


class Case(NamedTuple):
    name: str
    inputs: Any  # raw, for the saved models
    overrides: tuple[str, ...]


def cases(folder: Path) -> list[Case]:
    frame, digits = load_breast_cancer(as_frame=True).frame, load_digits()
    pixels = np.kron(digits.images * 15, np.ones((2, 2))).astype(np.uint8)[:, None]
    frame.to_csv(folder / "table.csv", index=False)
    np.savez(folder / "images.npz", x=pixels, y=digits.target)
    for number, (image, digit) in enumerate(zip(pixels, digits.target, strict=True)):
        (folder / "files" / str(digit)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / "files" / str(digit) / f"{number}.png")
    files = ("dataset=image_folder", f"dataset.path='{folder}/files'", "dataset.size=16")
    table = ("dataset=table", f"dataset.path='{folder}/table.csv'", "dataset.label=target")
    images = ("dataset=arrays", f"dataset.path='{folder}/images.npz'", "dataset.holdout=[9]")
    images += ("trainer=default", "trainer.epochs=20", "trainer.batch_size=128")
    cnn, rows, pixels = (*images, "backbone=cnn"), frame.head(64), pixels[:64]
    return [
        Case("table", rows, (*table, _EVERY_METHOD, "trainer.epochs=40")),
        Case("images", pixels, (*cnn, _EVERY_METHOD, "shift=true")),
        Case("early stopping", rows, (*table, "method=softmax,natpn", "method.encoder=joint")),
        Case("resnet", pixels, (*images, "backbone=resnet18", "method=ddu", "trainer.epochs=8")),
        Case("flips", pixels, (*files, "backbone=cnn", "method=ddu", "dataset.flip=true")),
        Case("bf16", pixels, (*cnn, "method=ddu,gvbll", "trainer.precision=bf16")),
        Case("all weights", pixels, (*cnn, "method=laplace", "method.weights=all")),
        Case("full", rows, (*table, "method=laplace", "method.structure=full", "method.link=mc")),
    ]


def sweep(case: Case, device: str, folder: Path) -> pd.DataFrame:
    """The rows of results.csv by method, with each run's folder."""
    placement = (f"device={device}", f"output_dir='{folder}'", "figures=false", "threads=2")
    done = subprocess.run(
        [sys.executable, "-m", "uqbench", "-m", *case.overrides, *placement],
        cwd=_ROOT,
        env=os.environ | {"WANDB_MODE": "disabled"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        details = [file.read_text() for file in folder.glob("runs/**/traceback.txt")]
        failure = "\n".join(details) or done.stdout + done.stderr
        raise RuntimeError(f"{case.name} failed on {device}:\n{failure}")
    rows = pd.read_csv(folder / "results.csv", index_col="method")
    return rows.assign(path=[folder / path for path in rows.path])


def compared(case: Case, device: str, sides: list[pd.DataFrame]) -> Iterator[dict[str, Any]]:
    first, again, on_cpu = sides
    for method, run in first.iterrows():
        here, there = (uqbench.load(run.path, device=name) for name in (device, "cpu"))
        loaded_gap = abs(here.predict(case.inputs).probs - there.predict(case.inputs).probs).max()
        repeats = _same_predictions(run.path, again.path[method])
        accuracy_gap = abs(run.accuracy - on_cpu.accuracy[method])
        yield {
            "case": case.name,
            "method": method,
            "accuracy": run.accuracy,
            "on the CPU": on_cpu.accuracy[method],
            "loaded gap": loaded_gap,
            "repeats": repeats,
            "seconds": run.train_seconds + run.fit_seconds,
            "CPU seconds": on_cpu.train_seconds[method] + on_cpu.fit_seconds[method],
            "passes": repeats and loaded_gap <= _LOADED_GAP and accuracy_gap <= _ACCURACY_GAP,
        }


def _same_predictions(first: Path, second: Path) -> bool:
    for file in first.glob("predictions/*.npz"):
        with np.load(file) as ours, np.load(second / "predictions" / file.name) as theirs:
            if not all(np.array_equal(ours[name], theirs[name]) for name in ours):
                return False
    return True


def main(device: str = "cuda") -> int:
    if not torch.get_device_module(device).is_available():
        sys.exit(f"torch cannot use {device} here.")
    started, rows, failures = time.perf_counter(), [], []
    warnings.simplefilter("ignore")  # about the small calibration splits
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(3) as pool:
        for number, case in enumerate(cases(Path(scratch))):
            folders = [Path(scratch, f"{number}-{side}") for side in range(3)]
            try:
                sides = list(pool.map(sweep, [case] * 3, [device, device, "cpu"], folders))
                rows += compared(case, device, sides)
            except RuntimeError as error:
                failures.append(str(error))
            print(f"{case.name}: done after {time.perf_counter() - started:.0f} s", flush=True)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.3g}".format), *failures, sep="\n")
    name = torch.cuda.get_device_name() if device == "cuda" else device
    passed = sum(row["passes"] for row in rows)
    print(f"{passed} of {len(rows)} runs pass on {name}, with torch {torch.__version__}.")
    return int(bool(failures) or passed < len(rows))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
