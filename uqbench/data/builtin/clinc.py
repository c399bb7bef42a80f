"""CLINC150 (Larson et al., 2019; CC BY 3.0): requests of 150 intents, and some out of scope."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.options import Fraction, Natural
from uqbench.core.splitting import stratified_rows
from uqbench.data.builtin.published import Published
from uqbench.data.source import Source
from uqbench.runtime.layout import Layout
from uqbench.runtime.texts import with_texts

_FILE = Published(
    "clinc150.json",
    "clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data/data_full.json",
    "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
)
_IDS_PER_PART = 1_000_000


@dataclass(frozen=True, kw_only=True)
class CLINC150(Source):
    unhashed = (*Source.unhashed, "download")

    cal: Fraction
    split_seed: Natural
    download: bool

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        parts = json.loads(_FILE.file(data_dir, self.download).read_text(encoding="utf-8"))
        names = tuple(sorted({intent for _, intent in parts["train"]}))

        def split(part: str) -> Split:
            texts, intents = zip(*parts[part], strict=True)
            inputs, first = with_texts(list(texts)), _IDS_PER_PART * sorted(parts).index(part)
            if part.startswith("oos"):
                return Split.unlabelled(inputs, first)
            return Split(inputs, np.searchsorted(names, intents), first + np.arange(len(texts)))

        # The official val and test were collected apart from train, so cal is a part of val.
        val = split("val")
        rows = stratified_rows(val.labels, {"cal": self.cal}, self.split_seed)
        splits = {
            "train": split("train"),
            "val": val.take(rows["train"]),
            "cal": val.take(rows["cal"]),
        }
        splits["ood_out_of_scope"] = split(f"oos_{evaluate}")
        if evaluate == "test":
            splits |= {"test": split("test"), "valood_out_of_scope": split("oos_val")}
        layout = Layout([], [], False, ",", None, None, text="text")
        return Data(splits, names, "text", Preprocessing(reading={"table": layout.as_plain_data()}))
