"""`review` beside cleanlab: on CIFAR-10N's wrong labels, and on sets with 5% of theirs changed.

Name some sets to run only those. Runs and features stay in $LABELS_OUTPUT (outputs/labels), and
cleanlab in $CLEANLAB_VENV (.venv-cleanlab).
"""

import os
import sys
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

import uqbench
from scripts.bench.measure import ROOT, UQBENCH, install_peers, measure
from uqbench.api.encoder_trial import CONVNEXT, DINOV2
from uqbench.api.jobs import job_from
from uqbench.core.data import Split
from uqbench.engine.points import labelled_splits
from uqbench.serve.model import Model
from uqbench.serve.review import unseen_predictions
from uqbench.system.terminal import silenced

OUTPUT = Path(os.environ.get("LABELS_OUTPUT", ROOT / "outputs" / "labels")).resolve()
ENCODER = "backbone=frozen_fast"
# The second cheapest of the choices of `choose`. Its dearest takes twice as long.
_FOR_CIFAR = (ENCODER, f"backbone.encoders=[{DINOV2},{CONVNEXT}]", "backbone.size=[112,160]")
_VENV = Path(os.environ.get("CLEANLAB_VENV", ROOT / ".venv-cleanlab")).resolve()
_QUIET = (f"output_dir='{OUTPUT}'", "figures=false", "wandb.mode=disabled")
_CHANGED_SHARE = 0.05
_CIFAR_PARTS = {"cifar10n_first": slice(10_000), "cifar10n_last": slice(-10_000, None)}
_SETS = {
    **{
        name: ("dataset=public_photos", f"dataset.source={name}")
        for name in ("flowers", "groceries", "pacs", "signs", "solar")
    },
    **{name: ("dataset=public_texts", f"dataset.source={name}") for name in ("snips", "trec")},
    **{
        name: ("dataset=public_table", f"dataset.file={name}", "dataset.label=class")
        for name in ("soybean", "optdigits", "spambase")
    },
}


def all_examples(*overrides: str) -> Split:
    """Return the labelled examples of a built-in set, in the order of their ids."""
    splits = labelled_splits(job_from(overrides).experiment.data())
    joined = reduce(Split.followed_by, splits.values())
    return joined.take(np.argsort(joined.ids, kind="stable"))


def beside_cleanlab(model: Model, ours: pd.DataFrame, is_wrong: np.ndarray) -> dict[str, float]:
    """Give cleanlab the probabilities that `ours`, a review of all rows, was made from."""
    (outputs,) = unseen_predictions(model.result).values()
    with TemporaryDirectory() as folder:
        file = Path(folder, "probs.npz")
        np.savez(file, labels=outputs.labels, probs=outputs.probs)
        script = ROOT / "scripts" / "peers" / "label_issues.py"
        theirs = measure(install_peers(_VENV, "cleanlab==2.9.0"), script, file).report
    return {
        "rows": len(ours),
        "accuracy": outputs.correct.mean(),
        "auroc": roc_auc_score(is_wrong[ours.input], ours.suspicion),
        "precision": average_precision_score(is_wrong[ours.input], ours.suspicion),
        "cleanlab_precision": average_precision_score(is_wrong[outputs.ids], theirs["suspicion"]),
        "wrong": is_wrong.sum(),
        "estimate": model.review().attrs["estimated_wrong"],
        "cleanlab_estimate": theirs["count"],
    }


def cifar10n(name: str) -> dict[str, float]:
    """Run both commands on a part of CIFAR-10, with the labels that its raters gave."""
    cifar = ("dataset=cifar10", "dataset.skip_ood=[cifar100,svhn,mnist]", "evaluate=val")
    clean, noisy = (
        all_examples(*cifar, f"dataset.labels={kind}").take(_CIFAR_PARTS[name])
        for kind in ("clean", "aggregate")
    )
    file, listed = OUTPUT / f"{name}.npz", OUTPUT / f"{name}.csv"
    np.savez(file, x=noisy.inputs, y=noisy.labels)
    data = ("dataset=arrays", f"dataset.path='{file}'")
    measure(*UQBENCH, "choose", *data, *_FOR_CIFAR, *_QUIET)
    cost = measure(*UQBENCH, "review", OUTPUT / "chosen", "--all", "--out", listed)
    print(f"{cost.output}The review took {cost}.")
    model = uqbench.load(OUTPUT / "chosen")
    return beside_cleanlab(model, pd.read_csv(listed), clean.labels != noisy.labels)


def chosen(name: str, examples: Split, labels: np.ndarray) -> Model:
    data: object
    options: tuple[str, ...]
    if examples.inputs.dtype.names:
        data = pd.DataFrame({"text": examples.inputs["text"]})
        options = ("method=logistic", "dataset.text=text")
    elif examples.raw is None:
        groups = {} if examples.groups is None else {"groups": examples.groups}
        data, options = {"x": examples.inputs, **groups}, (ENCODER,)
    else:
        data = pd.DataFrame(examples.raw.cells)
        # Folds in time would leave the earlier rows unchecked.
        options = ("method=logistic,forest", "dataset.time=null")
    uqbench.choose(*options, f"dataset.name={name}", *_QUIET, data=data, label=labels)
    return uqbench.load(OUTPUT / "chosen")


def with_changed_labels(name: str) -> dict[str, float]:
    """The errors that a set had are estimated from its own labels, and added to the truth."""
    examples = all_examples(*_SETS[name])
    labels, n_classes = examples.labels, examples.labels.max() + 1
    random = np.random.default_rng(0)
    is_changed = random.permutation(len(labels)) < _CHANGED_SHARE * len(labels)
    others = (labels + random.integers(1, n_classes, len(labels))) % n_classes
    with silenced():
        had = chosen(name, examples, labels).review().attrs["estimated_wrong"]
        model = chosen(f"{name}-changed", examples, np.where(is_changed, others, labels))
    row = beside_cleanlab(model, model.review(all_rows=True), is_changed)
    truth = row["wrong"] + (1 - _CHANGED_SHARE) * had
    return row | {"had": had, "estimate_over_truth": row["estimate"] / truth}


if __name__ == "__main__":
    OUTPUT.mkdir(parents=True, exist_ok=True)
    rows = {}
    for name in sys.argv[1:] or (*_CIFAR_PARTS, *_SETS):
        rows[name] = cifar10n(name) if name in _CIFAR_PARTS else with_changed_labels(name)
        print(name, {key: round(float(value), 4) for key, value in rows[name].items()}, flush=True)
    print(pd.DataFrame.from_dict(rows, orient="index").round(4).to_string())
