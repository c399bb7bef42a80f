"""Whether the figures of `uqbench choose` hold on fresh rows, where the rows depend on one another.

Name parts to run only those: units, trend, near_copies, independent and tiles. The last needs the
magnetic tiles of Huang et al. as $UQBENCH_DATA/magnetic-tiles/CLASS/*.jpg, and is skipped without.
"""

import contextlib
import io
import json
import os
import sys
import warnings
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import uqbench
from scripts import simulations
from uqbench.api.jobs import job_from
from uqbench.serve.model import Model

# None of these seeds shaped the search. A trend's figure varies most, so it gets the most.
_FIRST_SEED, _TABLES = 6000, {"units": 60, "trend": 160, "near_copies": 20}
_INDEPENDENT_SEEDS = range(5000, 5400)
_QUIET = ("figures=false", "wandb.mode=disabled")
_TILES = Path(os.environ.get("UQBENCH_DATA", ""), "magnetic-tiles")
_NEXT_EXPOSURE = 400  # at most so much is added to the number in a file's name


def chosen(*overrides: str, **data: object) -> tuple[float, Model]:
    """Return the accuracy that `choose` states, and its model."""
    silenced = contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO())
    with TemporaryDirectory() as folder, silenced[0], silenced[1]:
        choice = uqbench.choose(*overrides, *_QUIET, f"output_dir='{folder}'", **data)
        stated = json.loads((choice.path / "choice.json").read_text())["test"]["accuracy"]
        return stated, choice.load()


def stated_and_real(name: str, seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore", UserWarning)
    known, fresh = getattr(simulations, name)(seed)
    stated, model = chosen("workers=1", "threads=1", data=known, label="y")
    result, truth = model.predict(fresh.drop(columns="y")), fresh.y.to_numpy(str)
    is_true = np.array(result.class_names) == truth[:, None]
    real, coverage = np.mean(result.classes == truth), result.conformal_sets[is_true].mean()
    return {"stated": stated, "real": real, "gap": stated - real, "coverage": coverage}


def simulated(name: str) -> None:
    seeds = range(_FIRST_SEED, _FIRST_SEED + _TABLES[name])
    table = pd.DataFrame(Parallel(n_jobs=-1)(delayed(stated_and_real)(name, s) for s in seeds))
    print(
        name, ", ".join(f"{n} {c.mean():.3f} ± {c.sem():.3f}" for n, c in table.items()), flush=True
    )


def independent() -> None:
    changed = 0
    with TemporaryDirectory() as folder:
        for seed in _INDEPENDENT_SEEDS:
            table = simulations.independent(seed)
            table.to_csv(file := Path(folder, f"{seed}.csv"), index=False)
            answer = "dataset.target=y" if table.y.dtype.kind == "f" else "dataset.label=y"
            words = ["method=boosting", "dataset=table", f"dataset.path='{file}'", answer]
            changed += bool(job_from(words).experiment.data().split_by)
    print(f"independent: {changed} of {len(_INDEPENDENT_SEEDS)} splits changed", flush=True)


def tiles() -> None:
    """A tile's exposures are exp1_num_3191.jpg, exp2_num_3211.jpg and so on."""
    if not _TILES.is_dir():
        print(f"tiles: skipped, since there is no {_TILES}")
        return
    shots = sorted(
        (file.parent.name, int(file.stem.split("_")[-1]), int(file.stem[3]), file)
        for file in _TILES.glob("*/*.jpg")
    )
    starts = [
        a[0] != b[0] or b[1] - a[1] > _NEXT_EXPOSURE or b[2] <= a[2] for a, b in pairwise(shots)
    ]
    with TemporaryDirectory() as folder:
        for (label, *_, file), tile in zip(shots, np.cumsum([0, *starts]), strict=True):
            Path(folder, label).mkdir(exist_ok=True)
            Path(folder, label, f"tile{tile}-{file.name}").symlink_to(file.resolve())
        photos = ("dataset=image_folder", f"dataset.path='{folder}'", "backbone=pretrained")
        for name, group in (
            ("by default", "auto"),
            ("by tile", r"'tile\d+'"),
            ("at random", "null"),
        ):
            accuracy, _ = chosen(*photos, f"dataset.group={group}")
            print(f"tiles, {name}: accuracy {accuracy:.3f}", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or (*_TABLES, "independent", "tiles"):
        {"independent": independent, "tiles": tiles}.get(part, lambda part=part: simulated(part))()
