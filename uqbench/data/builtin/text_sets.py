"""The public sets of short texts: where each comes from, and how its files are read."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uqbench.data.builtin import clinc
from uqbench.data.builtin.examples import Example
from uqbench.data.builtin.published import PublishedFile

_BANKING = "PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data"
_INTENTS = "jianguoz/Few-Shot-Intent-Detection/fa9553312b1dba54b1be0aae2d30b13171f898e5/Datasets"
_SENTIMENT = "AcademiaSinicaNLPLab/sentiment_dataset/23c72429de5fb3d2f3da87bf2efb5559c15b78f7/data"

_QUESTION_TYPES = ("description", "entity", "abbreviation", "human", "location", "number")
_FIVE_SENTIMENTS = ("very_negative", "negative", "neutral", "positive", "very_positive")

LabelledTexts = Iterable[Sequence[str]]  # pairs of a text and its class


@dataclass(frozen=True)
class TextSet:
    """A public set of texts, whose files are kept in data_dir/published.

    Attributes:
        credit: Its authors and its licence.
        files: The files of each official split. An empty name stands for a set that has none.
        parse: A function of a split's name and its files, which gives its labelled texts.
    """

    credit: str
    files: Mapping[str, Sequence[PublishedFile]]
    parse: Callable[[str, Sequence[Path]], LabelledTexts]

    def examples(self, data_dir: Path, download: bool) -> list[Example]:
        """Return all texts. One that is repeated is kept once, in the last split that has it."""
        examples = {}
        for part, files in self.files.items():
            paths = [file.fetch(data_dir, download) for file in files]
            for text, label in self.parse(part, paths):
                key = " ".join(text.lower().split())
                examples[key] = Example(text.strip(), label, key, part)
        return list(examples.values())


def _lines(file: Path) -> list[str]:
    # One question of TREC has a byte that is not UTF-8.
    return file.read_text("utf-8", errors="replace").removesuffix("\n").split("\n")


def _parse_banking(part: str, files: Sequence[Path]) -> LabelledTexts:
    with files[0].open(encoding="utf-8", newline="") as lines:
        return list(csv.reader(lines))[1:]


def _parse_clinc(part: str, files: Sequence[Path]) -> LabelledTexts:
    return json.loads(files[0].read_text("utf-8"))[part]


def _parse_intents(part: str, files: Sequence[Path]) -> LabelledTexts:
    """Pair the lines of a file of texts with those of a file of labels."""
    return zip(*map(_lines, files), strict=True)


def _parse_numbered(
    class_names: Sequence[str], part: str, files: Sequence[Path]
) -> Iterator[tuple[str, str]]:
    """Read lines that start with the number of their class, and skip those with no text."""
    for line in _lines(files[0]):
        number, _, text = line.partition(" ")
        if text.strip():
            yield text, class_names[int(number)]


def _file(home: str, path: str, sha256: str, prefix: str = "") -> PublishedFile:
    return PublishedFile(prefix + path.replace("/", "-"), f"{home}/{path}", sha256)


_banking = partial(_file, _BANKING, prefix="banking77-")
_intents = partial(_file, _INTENTS)
_sentiment = partial(_file, _SENTIMENT)

TEXT_SETS = {
    "banking77": TextSet(
        "Casanueva et al.; CC BY 4.0",
        {
            "train": [
                _banking(
                    "train.csv", "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b"
                )
            ],
            "test": [
                _banking(
                    "test.csv", "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d"
                )
            ],
        },
        _parse_banking,
    ),
    "clinc": TextSet(
        "Larson et al.; CC BY 3.0",
        {"train": [clinc.FILE], "val": [clinc.FILE], "test": [clinc.FILE]},
        _parse_clinc,
    ),
    "hwu64": TextSet(
        "Liu, Eshghi, Swietojanski and Rieser; CC BY 4.0",
        {
            "train": [
                _intents(
                    "HWU64/train/seq.in",
                    "6f37991e7920711e3c5024f5f5ac535882b9da1df84e837d889c5a53ef91cd4f",
                ),
                _intents(
                    "HWU64/train/label",
                    "90e21d2f25cba02dd332b6cdb7d09d4fe178680b91a4469adf1790f753f7df2c",
                ),
            ],
            "test": [
                _intents(
                    "HWU64/test/seq.in",
                    "c0129df86114872dd58ac48448fd5559ed6679895b1938f469cf360f7c85ba79",
                ),
                _intents(
                    "HWU64/test/label",
                    "aec9b5c05528709ec48202dddd7ee1789536a5562866d91feef102d5d9476815",
                ),
            ],
        },
        _parse_intents,
    ),
    "mpqa": TextSet(
        "Wiebe, Wilson and Cardie; this copy states no licence",
        {
            "": [
                _sentiment(
                    "mpqa.all", "661de8a069da4b9845fc8b9ae59cc97ffe554f3018fa6bf0e640e3d626a4eaf7"
                )
            ]
        },
        partial(_parse_numbered, ("negative", "positive")),
    ),
    "snips": TextSet(
        "Coucke et al.; this copy states no licence",
        {
            "train": [
                _intents(
                    "SNIPS/train/seq.in",
                    "04ad1e3f2121d83c6478f9a4b17d2dbdc21d06d6127f73cb7af835ed733f9855",
                ),
                _intents(
                    "SNIPS/train/label",
                    "bfd7df6cf9dd76c5da5d8b61bc85f90386197bdd3d7510c1d324c051537b962f",
                ),
            ],
            "test": [
                _intents(
                    "SNIPS/test/seq.in",
                    "c1e341173fcea2951a8ca371956a6f81c76de87b9583c62eb87edd6158fa3a7c",
                ),
                _intents(
                    "SNIPS/test/label",
                    "37a26da3ad079bb41c42c85a3a8f827eb47efec4c5917ce5d08f4b2736e4f830",
                ),
            ],
        },
        _parse_intents,
    ),
    "sst5": TextSet(
        "Socher et al.; this copy states no licence",
        {
            "train": [
                _sentiment(
                    "stsa.fine.train",
                    "9b52b5f686ed438d4d0274c385369251b3d579b578fddd340ba8a9bae2ca4bee",
                )
            ],
            "test": [
                _sentiment(
                    "stsa.fine.test",
                    "0e2ebb450c231f7b3d67fc932066e7bb26ae7bad8c88488f45ed44ef02eb3c73",
                )
            ],
        },
        partial(_parse_numbered, _FIVE_SENTIMENTS),
    ),
    "trec": TextSet(
        "Li and Roth; this copy states no licence",
        {
            "train": [
                _sentiment(
                    "TREC.train.all",
                    "c8183fd8c2a5cc4a9a1c56548d7c6410a8b71ed7843df9ef1f0a05cd7cf2fb3e",
                )
            ],
            "test": [
                _sentiment(
                    "TREC.test.all",
                    "92a6a3cede5678b447ef5f1d7ec474134fcda211e6590e6fa627b4a2c68e4566",
                )
            ],
        },
        partial(_parse_numbered, _QUESTION_TYPES),
    ),
}
