"""CLINC150 (Larson et al., 2019; CC BY 3.0): requests of 150 intents, and some out of scope."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.options import Fraction, Natural
from uqbench.core.splitting import stratified_rows
from uqbench.data.builtin.published import PublishedFile, plain_layout
from uqbench.data.source import Source
from uqbench.runtime.text_embedding import text_records

FILE = PublishedFile(
    "clinc150.json",
    "clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data/data_full.json",
    "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
)
_IDS_PER_PART = 1_000_000


@dataclass(frozen=True, kw_only=True)
class CLINC150(Source):
    """Intent classification with the official splits, and the out-of-scope requests as OOD."""

    unhashed = (*Source.unhashed, "download")

    cal: Fraction  # as a share of the official val
    split_seed: Natural
    download: bool

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        parts = json.loads(FILE.fetch(data_dir, self.download).read_text(encoding="utf-8"))
        class_names = tuple(sorted({intent for _, intent in parts["train"]}))

        def read_part(name: str) -> Split:
            texts, intents = zip(*parts[name], strict=True)
            inputs = text_records(list(texts))
            first_id = _IDS_PER_PART * sorted(parts).index(name)
            if name.startswith("oos"):
                return Split.unlabelled(inputs, first_id)
            labels = np.searchsorted(class_names, intents)
            return Split(inputs, labels, first_id + np.arange(len(texts)))

        # The official val and test were collected apart from train, so cal is a part of val.
        official_val = read_part("val")
        rows = stratified_rows(official_val.labels, {"cal": self.cal}, self.split_seed)
        splits = {
            "train": read_part("train"),
            "val": official_val.take(rows["train"]),
            "cal": official_val.take(rows["cal"]),
            "ood_out_of_scope": read_part(f"oos_{evaluate}"),
        }
        if evaluate == "test":
            splits["test"] = read_part("test")
            splits["valood_out_of_scope"] = read_part("oos_val")
        preprocessing = Preprocessing.for_table(plain_layout([], text="text"))
        return Data(splits, class_names, "text", preprocessing)
