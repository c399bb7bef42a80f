"""What people have said of CIFAR-10's images: votes on its test set, and labels for its others.

Both files are in the order of the official images, and are downloaded from their authors.
"""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from uqbench.core.data import Data
from uqbench.data.builtin.archives import ArrayUnpickler
from uqbench.data.builtin.published import PublishedFile
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

NoisyLabels = Literal["aggregate", "worst"]

VOTES = PublishedFile(
    "cifar10h-counts.npy",
    "jcpeterson/cifar-10h/48da312b193b82e6939ec20f23d1f09cbdd849c8/data/cifar10h-counts.npy",
    "9b36b4550349af56c79083356312eb4af856cc5fd3caf1f669d40b9d0bbb69ff",
)
LABELS = PublishedFile(
    "CIFAR-10_human.pt",
    "UCSC-REAL/cifar-10-100n/49df7d8a69e355470c77c1c2f2424916325a394b/data/CIFAR-10_human.pt",
    "873e69c39cb9b5e97fb6bae2d60bb59b38a5cbc31d2b868f7903dcb2b9dd2310",
)
_LABEL_ARRAYS = {"aggregate": "aggre_label", "worst": "worse_label"}
_TEST_SIZE = 10_000
_MIN_MAJORITY_RIGHT = 0.9  # it is 0.99 in the official order, and 0.1 in any other


def with_noisy_labels(data: Data, kind: NoisyLabels, data_dir: Path, download: bool) -> Data:
    """Give train, val and cal the labels of CIFAR-10N, and leave the test set clean.

    Whoever has noisy labels has no clean ones to stop, tune or calibrate on either.
    """
    # torch.save wrote this zipped pickle, but it holds only NumPy arrays.
    file = LABELS.fetch(data_dir, download)
    with zipfile.ZipFile(file) as archive, archive.open("archive/data.pkl") as stream:
        arrays = ArrayUnpickler(stream).load()
    clean, noisy = arrays["clean_label"], arrays[_LABEL_ARRAYS[kind]].astype(np.int64)

    splits = dict(data.splits)
    for name in ("train", "val", "cal"):
        split = splits[name]
        if not np.array_equal(clean[split.ids], split.labels):
            raise UserError(
                f"The CIFAR-10 in {data_dir} is not in the official order, so dataset.labels="
                f"{kind} does not fit it. Set data_dir to another folder."
            )
        splits[name] = replace(split, labels=noisy[split.ids])
    note = Notice(
        "noisy_labels",
        "train, val and cal have the {kind} labels of CIFAR-10N (Wei et al., 2022; CC BY-NC 4.0), "
        "of which {wrong:.0%} are wrong. The test labels are clean.",
        kind=kind,
        wrong=float(np.mean(noisy != clean)),
    )
    return replace(data, splits=splits, notes=(*data.notes, note))


def with_votes(data: Data, data_dir: Path, download: bool) -> Data:
    """Give the official test set the votes of CIFAR-10H. A run goes on if they cannot be had."""
    test = data.splits.get("test")
    if test is None or len(test) != _TEST_SIZE:
        return data
    try:
        votes = np.load(VOTES.fetch(data_dir, download))
        if np.mean(votes.argmax(axis=1) == test.labels) < _MIN_MAJORITY_RIGHT:
            raise UserError(f"The CIFAR-10 in {data_dir} is not in the official order.")
    except UserError as error:
        template = "Without the votes of CIFAR-10H, the agreement with raters is left out. {cause}"
        return replace(data, notes=(*data.notes, Notice("no_votes", template, cause=str(error))))
    note = Notice(
        "cifar10h_votes",
        "The test images carry the votes of CIFAR-10H (Peterson et al., 2019; CC BY-NC-SA 4.0).",
    )
    splits = data.splits | {"test": replace(test, votes=votes)}
    return replace(data, splits=splits, notes=(*data.notes, note))
