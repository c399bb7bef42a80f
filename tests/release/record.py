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
from uqbench.api.jobs import job_of
from uqbench.config.composer import Composer
from uqbench.config.plan import Request

CHECKOUT = Path(uqbench.__file__).parents[1]
FILE = ["dataset=table", "dataset.path=birds.csv"]
CLASSES = [*FILE, "dataset.label=kind", "dataset.drop=[note,seen,nest]", "dataset.name=kinds"]
TARGET = [*FILE, "dataset.target=mass", "dataset.drop=[note,seen,nest]", "dataset.name=masses"]
TEXT = [*FILE, "dataset.label=kind", "dataset.text=note", "backbone.name=tfidf"]
QUIET = ["figures=false", "threads=1", "workers=1"]
SMALL = [*QUIET, "trainer.epochs=8", "trainer.lr=0.02", "backbone.width=6"]
INPUTS = ["site", "length", "eggs"]  # of the wrapped models
REQUIRED = {
    "dataset=table": ["dataset.path=a.csv", "dataset.label=y"],
    "dataset=arrays": ["dataset.path=a.npz"],
    "dataset=image_folder": ["dataset.path=a"],
    "dataset=public_table": ["dataset.file=sonar", "dataset.label=Class"],
    "dataset=public_photos": ["dataset.source=signs"],
    "dataset=public_texts": ["dataset.source=trec"],
    "backbone=custom": ["backbone.network=nets.Net"],
}
COMMANDS = ("choose", "report", "compare", "predict", "ship", "drift", "export", "score", "clean")
COMMANDS += ("calibrate", "wrap")


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "uqbench", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def birds_of(random, rows):
    kind = np.arange(rows) % 3
    length = (40 + 3 * kind + 2 * random.normal(size=rows)).round(2)
    calls = np.array([["loud", "harsh"], ["shrill", "harsh"], ["low", "shrill"]])
    return pd.DataFrame(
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


def write_data(random):
    birds_of(random, 240).to_csv("birds.csv", index=False)
    birds_of(random, 120).to_csv("fresh.csv", index=False)
    birds_of(random, 12).to_csv("new.csv", index=False)


def write_runs():
    command("-m", "method=softmax,ddu,knn,gp,discriminant", *CLASSES, *SMALL)
    command("method=softmax", "score=mahalanobis", "calibrator=matrix", *CLASSES, *SMALL)
    command("method=bag", "method.folds=2", *CLASSES, *SMALL)
    linear = "method.estimator=sklearn.linear_model.LogisticRegression"
    command("method=sklearn", linear, *CLASSES, *QUIET)
    command("method=logistic", *TEXT, "dataset.drop=[seen,nest]", "dataset.name=notes", *QUIET)
    costs = ["metrics.costs.matrix=[[0,1,4],[1,0,1],[2,1,0]]", "metrics.costs.review=0.4"]
    by_nest = ["dataset.group=nest", "dataset.drop=[note,seen]", "dataset.name=nests"]
    promises = [*costs, "metrics.by=[site]", "metrics.max_error=0.4", "dataset.cal=0.3"]
    command("method=softmax", *FILE, "dataset.label=kind", *by_nest, *promises, *SMALL)
    by_day = ["dataset.time=seen", "dataset.drop=[note,nest]", "dataset.name=days"]
    command("method=gaussian", *FILE, "dataset.target=mass", *by_day, *SMALL)
    active = ["active.budget=40", "active.start=20", "active.step=10", "dataset.name=picked"]
    command("-m", "method=softmax", *CLASSES[:-1], *active, *SMALL)
    command("report")
    shutil.move("outputs/report/leaderboard.csv", "leaderboard.csv")
    (plain,) = Path("outputs/runs/kinds").glob("*/ddu-*/seed0")
    command("calibrate", plain, "fresh.csv", "--out", "models/calibrated")


def write_blends():
    """Only the chosen model is kept, with few folds, since each member is stored for each fold."""
    few = ["method.folds=2", *QUIET]
    for name, data in (("kinds", CLASSES), ("masses", TARGET)):
        command("method=blend", *data, *few, "output_dir=scratch")
        (run,) = Path("scratch/runs", name).glob("*/blend-*/seed0")
        shutil.move(run, f"models/blend-{name}")
    command("choose", "method=logistic,discriminant,gp", *CLASSES, *QUIET, "output_dir=choice")
    shutil.rmtree("scratch")


def write_wrapped():
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    birds, fresh = pd.read_csv("birds.csv"), pd.read_csv("fresh.csv")
    for key, answer, last in (
        ("label", "kind", LogisticRegression(max_iter=2000)),
        ("target", "mass", LinearRegression()),
    ):
        columns = make_column_transformer(
            (OneHotEncoder(), ["site"]), (SimpleImputer(), ["length"])
        )
        fitted = make_pipeline(columns, last).fit(birds[INPUTS], birds[answer])
        rows = fresh[[*INPUTS, answer]]
        wrapped = uqbench.wrap(fitted, "output_dir=scratch", data=rows, **{key: answer})
        wrapped.save(f"models/wrapped-{answer}")
    shutil.rmtree("scratch")


def remove_scratch():
    for root in ("outputs", "choice"):
        for name in ("report", ".locks", ".partial", "cache/features", "cache/stems"):
            shutil.rmtree(Path(root, name), ignore_errors=True)
        for lock in Path(root, "cache").rglob("*.lock"):
            lock.unlink()
    shutil.rmtree("choice/cache")


def write_predictions():
    Path("predicted").mkdir()
    models = {path.name: path for path in Path("models").iterdir()} | {"chosen": "choice/chosen"}
    for file in Path("outputs/runs").glob("*/*/*/seed0/model.pt"):
        models[f"{file.parts[2]}-{file.parts[4]}"] = file.parent
    for name, run in models.items():
        command("predict", run, "new.csv", "--trust-code", "--out", f"predicted/{name}.csv")


def write_interface():
    """Each choice's resolved config with its id, and each command's flags."""
    configs = {}
    for file in sorted((CHECKOUT / "conf").glob("*/*.yaml")):
        choice = f"{file.parent.name}={file.stem}"
        if file.parent.name == "suite":  # which is a sweep, and has no single config
            continue
        overrides = [choice, *REQUIRED.get(choice, [])]
        config = Composer().single(overrides)
        configs[" ".join(overrides)] = [job_of(Request(config)).key.config_id, config]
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
    write_blends()
    write_wrapped()
    remove_scratch()
    write_predictions()
    write_interface()
