"""`choose` on folders of photos, beside the script that a user would write.

Each public set gives about 840 photos to learn from and 360 to test on, with its repeated shots
kept apart. SETS=flowers,signs takes only those. The defaults were chosen on clothing, eurosat,
groceries and tiles, so the other four sets are the fairer judges.
"""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from scripts.bench.measure import ROOT, UQBENCH, measure
from uqbench.data.builtin.examples import Example, sample
from uqbench.data.builtin.photo_sets import PHOTO_SETS

SETS = os.environ.get("SETS", ",".join(PHOTO_SETS)).split(",")
N_TRAIN, N_TEST, N_FAR = 840, 360, 150
N_FIFTHS = 5
NLL_OFFSET = 0.02  # keeps a ratio of two NLLs near 0 from deciding the mean
CHOOSE = (*UQBENCH, "choose", "dataset=image_folder", "dataset.path=photos", "data_dir=data")


def train_and_test(name: str) -> tuple[list[Example], list[Example]]:
    """Sample both splits. They follow the set's own, or else they share no group."""
    data_dir = Path(os.environ.get("UQBENCH_DATA") or user_cache_path("uqbench"))
    by_part: dict[str, list[Example]] = {}
    for example in PHOTO_SETS[name].examples(data_dir, download=True):
        by_part.setdefault(example.part, []).append(example)
    if "test" in by_part:
        return sample(by_part["train"], N_TRAIN), sample(by_part["test"], N_TEST)
    test = sample(by_part[""], N_TEST)
    tested = {example.group for example in test}
    return sample([e for e in by_part[""] if e.group not in tested], N_TRAIN), test


def lay_out(examples: Sequence[Example], folder: Path) -> None:
    """Copy the photos into a folder for each class."""
    for example in examples:
        (folder / example.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(example.input, folder / example.label)


def lay_out_set(name: str, folder: Path) -> None:
    train, test = train_and_test(name)
    known = {example.label for example in train}
    lay_out(train, folder / "photos" / "train")
    lay_out([example for example in test if example.label in known], folder / "photos" / "test")


def script_quality(file: Path) -> tuple[float, float]:
    """Return the accuracy and the NLL of the probabilities that the script wrote."""
    table = pd.read_csv(file, index_col=0)
    labels = table.columns.get_indexer([Path(photo).parent.name for photo in table.index])
    probs = table.to_numpy()
    return (probs.argmax(1) == labels).mean(), -np.log(probs[np.arange(len(probs)), labels]).mean()


def compare(name: str, folder: Path) -> dict[str, float]:
    """Run the script, and `choose` with empty caches."""
    lay_out_set(name, folder)
    script = measure(sys.executable, ROOT / "scripts" / "peers" / "photos.py", folder=folder)
    ours = measure(*CHOOSE, folder=folder)
    (row,) = ours.rows
    accuracy, nll = script_quality(folder / "script.csv")
    return {
        "script_accuracy": accuracy,
        "accuracy": float(row["accuracy"]),
        "script_nll": nll,
        "nll": float(row["nll"]),
        "nll_ratio": (float(row["nll"]) + NLL_OFFSET) / (nll + NLL_OFFSET),
        "script_seconds": script.seconds,
        "time_ratio": ours.seconds / script.seconds,
    }


def flags_and_sets(folder: Path) -> dict[str, float]:
    """Serve the chosen model, in float32, on the ordinary photos of the test folder."""
    measure(*UQBENCH, "predict", "outputs/chosen", "photos/test", "--out", "new.csv", folder=folder)
    answers = pd.read_csv(folder / "new.csv", dtype={"input": str, "conformal_set": str})
    labels = [Path(photo).parent.name for photo in answers["input"]]
    sets = answers["conformal_set"].fillna("").str.split("|")
    return {
        "flagged": answers["is_ood"].mean(),
        "coverage": mean(label in members for label, members in zip(labels, sets, strict=True)),
        "set_size": sets.map(len).mean(),
    }


def with_empty_sets(folder: Path) -> dict[str, float]:
    """Return the coverage where a set may be empty, and so may cover less than the accuracy."""
    measure(*CHOOSE, "metrics.empty_sets=true", folder=folder)
    metrics = pd.read_csv(folder / "outputs" / "chosen" / "metrics.csv")
    (coverage,) = metrics.query("split == 'test' and metric == 'lac_coverage'")["value"]
    return {"coverage_with_empty_sets": coverage}


def new_classes(name: str, folder: Path) -> dict[str, float]:
    """Hold out each fifth of the classes in turn, and add photos of the next set as far OOD.

    One fifth would not do, since an AUROC depends more on the class that is new than on the score.
    """
    classes = sorted(path.name for path in (folder / "photos" / "train").iterdir())
    names = list(PHOTO_SETS)
    _, others = train_and_test(names[(names.index(name) + 1) % len(names)])
    lay_out(sample(others, N_FAR), folder / "far")
    by_fifth = []
    for first in range(min(N_FIFTHS, len(classes))):
        by_fifth.append(detection(classes[first::N_FIFTHS], folder))
        print_figures(f"  {name}, fifth {first + 1}", by_fifth[-1])
    return means_of(by_fifth)


def detection(held_out: Sequence[str], folder: Path) -> dict[str, float]:
    """Return the AUROCs of `choose` without these classes, and those of the usual scores."""
    shutil.rmtree(folder / "outputs" / "runs")  # the features stay in the cache
    ood = (f"dataset.holdout={list(held_out)}", "+dataset.ood.far=far")
    (row,) = measure(*CHOOSE, *ood, folder=folder).rows
    ours = {"auroc_near": float(row["auroc_holdout"]), "auroc_far": float(row["auroc_far"])}
    baselines = measure(
        sys.executable, "-m", "scripts.bench.ood_baselines", row["overrides"], folder=folder
    )
    return ours | baselines.report


def print_figures(name: str, figures: Mapping[str, float]) -> None:
    print(f"{name}:", ", ".join(f"{key} {value:.3f}" for key, value in figures.items()), flush=True)


def means_of(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return each figure's mean, which is geometric for a ratio."""
    means = {}
    for key in rows[0]:
        average = geometric_mean if "ratio" in key else mean
        means[key] = average([figures[key] for figures in rows])
    return means


def main() -> None:
    by_set = []
    for name in SETS:
        with TemporaryDirectory() as folder:
            figures = compare(name, Path(folder)) | flags_and_sets(Path(folder))
            figures |= with_empty_sets(Path(folder))
            by_set.append(figures | new_classes(name, Path(folder)))
        print_figures(name, by_set[-1])
    print_figures("mean", means_of(by_set))


if __name__ == "__main__":
    main()
