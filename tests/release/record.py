"""Records what a release stores and offers, for the tests of the two promises.

Run it once per release, with that release's code on the import path and in an empty folder:

    PYTHONPATH=CHECKOUT python record.py

It is rewritten to cover what each release adds. What it wrote is never made again,
or edited: it stands for the files that users hold.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import uqbench
from uqbench.config.build import build
from uqbench.config.composer import Composer
from uqbench.pipeline.job import Job

CHECKOUT = Path(uqbench.__file__).parents[1]
FILE = ["dataset=table", "dataset.path=birds.csv"]
CLASSES = [*FILE, "dataset.label=kind", "dataset.drop=[note,seen,nest]", "dataset.name=kinds"]
TARGET = [*FILE, "dataset.target=mass", "dataset.drop=[note,seen,nest]", "dataset.name=masses"]
TEXT = [*FILE, "dataset.label=kind", "dataset.text=note", "backbone.name=tfidf"]
SMALL = ["figures=false", "threads=1", "trainer.epochs=8", "trainer.lr=0.02", "backbone.width=6"]
FEW = ["method.samples=3", "method.random_features=16", "method.k=5", "method.members=2"]
FEW += ["method.latent=3", "method.flow_layers=1", "method.rounds=12"]
REQUIRED = {
    "dataset=table": ["dataset.path=a.csv", "dataset.label=y"],
    "dataset=arrays": ["dataset.path=a.npz"],
    "dataset=image_folder": ["dataset.path=a"],
    "backbone=custom": ["backbone.network=nets.Net"],
}
COMMANDS = ("choose", "report", "compare", "predict", "ship", "drift", "export", "score", "clean")


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "uqbench", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_data(random, rows=240):
    kind = np.arange(rows) % 3
    length = (40 + 3 * kind + 2 * random.normal(size=rows)).round(2)
    calls = np.array([["loud", "harsh"], ["shrill", "harsh"], ["low", "shrill"]])
    birds = pd.DataFrame(
        {
            "site": random.choice(["Île", "Côte", "Bay"], rows),
            "length": np.where(random.random(rows) < 0.05, np.nan, length),
            "wing": [f"{value:.1f} cm" for value in 20 + kind + random.normal(size=rows)],
            "eggs": np.where(np.arange(rows) % 50 == 7, -999, random.integers(1, 9, rows)),
            "kind": np.array(["gull", "tern", "auk"])[kind],
            "mass": (70 * length + 50 * random.normal(size=rows)).round(),
            "note": [f"a {random.choice(calls[k])} call at sea" for k in kind],
            "seen": pd.date_range("2024-01-01", periods=rows),
            "nest": [f"n{k}" for k in random.integers(40, size=rows)],
        }
    )
    birds.to_csv("birds.csv", index=False)
    birds.head(12).to_csv("new.csv", index=False)


def write_runs():
    added = "softmax,ddu,laplace,temperature,boosting,logistic,batch_ensemble,fdbd,gen,ivon,react"
    command("-m", f"method={added}", *CLASSES, *SMALL, *FEW[:1], *FEW[3:4], *FEW[6:])
    command("-m", "method=glob(*)", *TARGET, *SMALL, *FEW)
    command("method=logistic", *TEXT, "dataset.drop=[seen,nest]", "dataset.name=notes", *SMALL[:2])
    promises = ["metrics.max_error=0.4", "metrics.conformal=per_class", "dataset.cal=0.3"]
    by_nest = ["dataset.group=nest", "dataset.drop=[note,seen]", "dataset.name=nests"]
    command("method=softmax", *FILE, "dataset.label=kind", *by_nest, *promises, *SMALL)
    by_day = ["dataset.time=seen", "dataset.drop=[note,nest]", "dataset.name=days"]
    command("method=gaussian", *FILE, "dataset.target=mass", *by_day, *SMALL)
    command("report")
    shutil.move("outputs/report/leaderboard.csv", "leaderboard.csv")
    command("choose", "method=logistic", "tune.trials=2", *CLASSES, *SMALL, "output_dir=choice")
    for root in ("outputs", "choice"):
        for name in ("report", ".locks", ".partial", "cache/features", "cache/stems"):
            shutil.rmtree(Path(root, name), ignore_errors=True)
        for lock in Path(root, "cache").rglob("*.lock"):
            lock.unlink()
    shutil.rmtree("choice/cache")


def write_predictions():
    Path("predicted").mkdir()
    for model in Path("outputs/runs").glob("*/*/*/seed0/model.pt"):
        dataset, _, method = model.parts[2:5]
        command("predict", model.parent, "new.csv", "--out", f"predicted/{dataset}-{method}.csv")
    command("predict", "choice/chosen", "new.csv", "--out", "predicted/chosen.csv")


def write_interface():
    """Each choice's resolved config with its id, and each command's flags."""
    configs = {}
    for file in sorted((CHECKOUT / "conf").glob("*/*.yaml")):
        choice = f"{file.parent.name}={file.stem}"
        overrides = [choice, *REQUIRED.get(choice, [])]
        config = Composer().single(overrides)
        configs[" ".join(overrides)] = [build(Job, config).key.config_id, config]
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in configs.items())
    Path("configs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    flags = {
        name: sorted(set(re.findall(r"(?<![\w-])--[a-z-]+", command(name, "--help"))))
        for name in COMMANDS
    }
    interface = {"flags": flags, "names": uqbench.__all__}
    Path("interface.json").write_text(json.dumps(interface, indent=2) + "\n")


if __name__ == "__main__":
    os.environ |= {"WANDB_MODE": "disabled", "PYTHONDONTWRITEBYTECODE": "1"}
    os.environ.pop("UQBENCH_DATA", None)
    write_data(np.random.default_rng(0))
    write_runs()
    write_predictions()
    write_interface()
