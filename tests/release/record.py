"""Records what a release stores and offers, for the tests of the two promises.

Run it once per release, with that release's code on the import path and in an empty folder:

    PYTHONPATH=CHECKOUT python record.py

What it wrote is never made again, or edited: it stands for the files that users hold.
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
import torch
from uqbench.job import Job

import uqbench
from uqbench.config.build import build
from uqbench.config.composer import Composer

CHECKOUT = Path(uqbench.__file__).parents[1]
TABLE = [
    "dataset=table",
    "dataset.path=birds.csv",
    "dataset.label=kind",
    "dataset.holdout=[skua]",
    "dataset.cal=0.2",
]
IMAGES = [
    "dataset=arrays",
    "dataset.path=bars.npz",
    "dataset.cal=0.2",
    "+dataset.ood.noise=noise.npz",
]
SMALL = ["figures=false", "threads=1", "trainer.epochs=12", "trainer.lr=0.02", "backbone.width=8"]
REQUIRED = {
    "dataset=table": ["dataset.path=a.csv", "dataset.label=y"],
    "dataset=arrays": ["dataset.path=a.npz"],
    "dataset=image_folder": ["dataset.path=a"],
    "backbone=custom": ["backbone.network=nets.Net"],
}


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "uqbench", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_data(random):
    kind = np.arange(160) % 4
    birds = {
        "site": random.choice(["Île", "Côte", "Bay"], 160),
        "length": np.where(random.random(160) < 0.05, np.nan, 40 + 3 * kind),
        "kind": np.array(["gull", "tern", "auk", "skua"])[kind],
        "mass": 3000 + 200 * kind + random.integers(300, size=160),
    }
    birds["length"] = (birds["length"] + random.normal(size=160)).round(2)
    pd.DataFrame(birds).to_csv("birds.csv", index=False)
    bars, labels = random.integers(160, size=(120, 8, 8), dtype=np.uint8), np.arange(120) % 2
    bars[labels == 0, 3] += 90
    bars[labels == 1, :, 3] += 90
    np.savez_compressed("bars.npz", x=bars, y=labels)
    np.savez_compressed("noise.npz", x=random.integers(256, size=(20, 8, 8), dtype=np.uint8))


def write_plugin():
    page = (CHECKOUT / "docs/extending.md").read_text()
    for name, text in re.findall(r"`(mine/\S+)`\n\n```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def write_runs(random):
    few = ["method.samples=4", "method.random_features=16", "method.k=5", "method.members=2"]
    few += ["method.latent=3", "method.flow_layers=1", "method.embedding=4"]
    command("-m", "method=glob(*)", *TABLE, *SMALL, *few)
    command("-m", "method=softmax,ddu", "seed=1,2", *TABLE, *SMALL)
    command("--config-dir", "mine", "method=smoothed", *TABLE, *SMALL)
    command("method=ddu", "backbone=cnn", "backbone.channels=2", "shift=true", *IMAGES, *SMALL)
    command("export", "splits", *TABLE)
    Path("guess").mkdir()
    for name in ("cal", "test", "ood_holdout"):
        split = np.load(f"splits/{name}.npz")
        logits = random.normal(size=(len(split["ids"]), 3)) + 2 * np.eye(3)[split["labels"]]
        np.savez(f"guess/{name}.npz", ids=split["ids"], logits=logits)
    command("score", "guess", "--name", "guess", *TABLE)
    command("report")
    shutil.move("outputs/report/leaderboard.csv", "leaderboard.csv")
    for name in ("report", ".locks", ".partial", "cache/features"):
        shutil.rmtree(Path("outputs", name))
    for lock in Path("outputs/cache").rglob("*.lock"):
        lock.unlink()


def write_predictions():
    Path("predicted").mkdir()
    pd.read_csv("birds.csv").head(12).to_csv("new.csv", index=False)
    for model in Path("outputs/runs").glob("*/*/*/seed0/model.pt"):
        dataset, _, method = model.parts[2:5]
        inputs, out = {"birds": "new.csv", "bars": "noise.npz"}[dataset], f"{dataset}-{method}.csv"
        trust = ("--trust-code", "--config-dir", "mine")
        command("predict", model.parent, inputs, "--out", f"predicted/{out}", *trust)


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
        for name in ("report", "compare", "predict", "export", "score")
    }
    interface = {"flags": flags, "names": uqbench.__all__, "torch": torch.__version__}
    Path("interface.json").write_text(json.dumps(interface, indent=2) + "\n")


if __name__ == "__main__":
    os.environ |= {"WANDB_MODE": "disabled", "PYTHONDONTWRITEBYTECODE": "1"}
    os.environ.pop("UQBENCH_DATA", None)
    generator = np.random.default_rng(0)
    write_data(generator)
    write_plugin()
    write_runs(generator)
    write_predictions()
    write_interface()
