"""The defaults beside scikit-learn on real tables: python -m scripts.real_tables FOLDER

FOLDER holds the tables below as NAME.csv. It prints the table of docs/other-libraries.md.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from scripts.pages import table
from scripts.showcases import CORE, SETTINGS

LABELS = {
    "heart-cleveland": "disease",
    "german-credit": "class",
    "segment": "class",
    "spambase": "class",
    "covertype": "Cover_Type",
    "credit-default": "default",
    "adult-train": "income",
}
METHODS = ("logistic", "boosting", "softmax", *CORE)
SEEDS = (0, 1, 2)
OUTPUT = Path("outputs/real_tables")


def uqbench(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "uqbench", *arguments], check=True, stdout=sys.stderr)


def scikit_learn(splits: Path) -> list[float]:
    """Logistic regression and boosting with their defaults, the latter stopped early on val."""
    train, val, test = (
        (file["inputs"], file["labels"])
        for file in (np.load(splits / f"{name}.npz") for name in ("train", "val", "test"))
    )
    logistic = LogisticRegression(max_iter=1000).fit(*train)
    boosting = HistGradientBoostingClassifier(max_iter=1000, early_stopping=True)
    boosting.fit(*train, X_val=val[0], y_val=val[1])
    return [log_loss(test[1], model.predict_proba(test[0])) for model in (logistic, boosting)]


def row(file: Path) -> list[str]:
    data = ("dataset=table", f"dataset.path='{file}'", f"dataset.label={LABELS[file.stem]}")
    jobs = (f"method={','.join(METHODS)}", f"seed={','.join(map(str, SEEDS))}")
    uqbench("-m", *jobs, *data, *SETTINGS, f"output_dir={OUTPUT}")
    uqbench("export", str(splits := OUTPUT / "splits" / file.stem), *data)
    runs = pd.read_csv(OUTPUT / "results.csv")
    ours = runs[runs["dataset"] == file.stem].groupby("method")["nll"].mean()[list(METHODS)]
    return [file.stem, *(f"{nll:.3f}" for nll in (*scikit_learn(splits), *ours))]


if __name__ == "__main__":
    rows = [row(Path(sys.argv[1], f"{name}.csv")) for name in LABELS]
    print(table(["table", "sklearn logistic", "sklearn boosting", *METHODS], rows))
