"""The data sets of the suites of photos and of texts: a public set's sample, split and read."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.options import Count, Size
from uqbench.core.roles import Role
from uqbench.core.splitting import stratified_rows
from uqbench.data.builtin import photo_sets
from uqbench.data.builtin.examples import Example, ExampleSet, sample
from uqbench.data.builtin.published import plain_layout
from uqbench.data.builtin.text_sets import TEXT_SETS
from uqbench.data.user.base import ExampleIndex, UserData, with_file_names
from uqbench.data.user.dependence.search import RowDependence
from uqbench.data.user.image_format import ImageFormat
from uqbench.runtime.text_embedding import text_records
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice
from uqbench.system.wording import listed

# The shares of another set's sample that serve as OOD: its first examples for testing, and its last
# for evaluate=val.
_BORROWED_TEST_SHARE = 1 / 7
_BORROWED_VAL_SHARE = 1 / 14


@dataclass(frozen=True, kw_only=True)
class SampledSet(UserData):
    """A sample of a public set, which keeps its official splits and its groups.

    Attributes:
        source: The set's name among `sets`.
        limit: The size of the sample, or None for all examples.
        borrow: Other sets, each of which gives an OOD set of its name.
        download: Whether missing files may be downloaded.
    """

    unhashed = (*UserData.unhashed, "download")
    is_public = True
    sets: ClassVar[Mapping[str, ExampleSet]]

    path: str = field(default="", metadata={"stored": False})
    source: str
    limit: Count | None
    borrow: tuple[str, ...]
    download: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.source)
        object.__setattr__(self, "path", self.source)  # which is what messages call the data
        super().__post_init__()

    @abstractmethod
    def with_inputs(
        self,
        inputs: Sequence[str],
        splits: dict[str, Split],
        class_names: tuple[str, ...],
        data_dir: Path,
    ) -> Data:
        """Read the inputs of each split, whose ids are indices into `inputs`."""

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        self._require_known_sets()
        sampled = self._sample_of(self.source, data_dir)
        examples = [example for example in sampled if not example.is_shifted]
        example_index = self._index(examples)
        splits, class_names = self.split_ids(example_index, evaluate)
        summary = Notice(
            "read_public_set",
            "Read {count:counted example} of {source} ({credit}).",
            count=len(sampled),
            source=self.source,
            credit=self.sets[self.source].credit,
        )

        further = self._borrowed(data_dir, evaluate)
        if evaluate == "test":
            for example in sampled:
                if example.is_shifted and example.label in class_names:
                    further.setdefault(example.part, []).append(example)
        for name, members in further.items():
            ids = len(examples) + np.arange(len(members))
            splits[name] = Split.unlabelled(ids, first_id=len(examples))
            if Role.of(name) is Role.SHIFTED:
                labels = [class_names.index(example.label) for example in members]
                splits[name] = replace(splits[name], labels=np.array(labels))
            examples += members

        inputs = [example.input for example in examples]
        data = self.with_inputs(inputs, splits, class_names, data_dir)
        groups = {"near": ("holdout",) if self.holdout else (), "far": self.borrow}
        return replace(
            self.with_split_details(data, example_index),
            ood_groups={group: names for group, names in groups.items() if names},
            notes=(summary,),
        )

    def _require_known_sets(self) -> None:
        for option, names in (("source", [self.source]), ("borrow", self.borrow)):
            if unknown := [name for name in names if name not in self.sets]:
                choices = listed(self.sets, len(self.sets))
                raise UserError(f"dataset.{option} names {unknown[0]}, but takes: {choices}.")
        if self.source in self.borrow:
            raise UserError(f"dataset.borrow names {self.source}, which is the data set itself.")

    def _sample_of(self, name: str, data_dir: Path) -> list[Example]:
        return sample(self.sets[name].examples(data_dir, self.download), self.limit)

    def _index(self, examples: Sequence[Example]) -> ExampleIndex:
        """Return the classes, the groups and the official splits of the examples."""
        _, label_names, group_names, parts = map(np.array, zip(*examples, strict=True))
        class_names, labels = np.unique(label_names, return_inverse=True)
        distinct_groups, groups = np.unique(group_names, return_inverse=True)
        dependence = RowDependence()
        if len(distinct_groups) < len(examples):
            dependence = RowDependence(groups, group_name="repeated shots")

        predefined = {}
        if "test" in parts:
            predefined["test"] = np.flatnonzero(parts == "test")
        if "val" in parts and (self.val or self.cal):  # with neither, they are trained on
            # Like the official test examples, they were collected apart from those for training.
            ids = np.flatnonzero(parts == "val")
            predefined |= self._val_and_cal(ids, labels[ids])
        return ExampleIndex(labels, tuple(class_names.tolist()), predefined, dependence)

    def _val_and_cal(self, ids: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Divide the official validation examples, in the ratio of dataset.val to dataset.cal."""
        if not self.val:
            return {"val": ids[:0], "cal": ids}
        rows = stratified_rows(labels, {"cal": self.cal / (self.val + self.cal)}, self.split_seed)
        return {"val": ids[rows["train"]], "cal": ids[rows["cal"]]}

    def _borrowed(self, data_dir: Path, evaluate: Evaluated) -> dict[str, list[Example]]:
        """Return the examples that other sets lend as OOD, by the names of their splits."""
        splits = {}
        for name in self.borrow:
            lent = [e for e in self._sample_of(name, data_dir) if not e.is_shifted]
            for_val = lent[-math.ceil(_BORROWED_VAL_SHARE * len(lent)) :]
            if evaluate == "val":
                splits[Role.OOD.named(name)] = for_val
            else:
                splits[Role.OOD.named(name)] = lent[: math.ceil(_BORROWED_TEST_SHARE * len(lent))]
                splits[Role.VAL_OOD.named(name)] = for_val
        return splits


@dataclass(frozen=True, kw_only=True)
class PublicPhotos(SampledSet):
    """A public set of photos. conf/dataset/public_photos.yaml explains the options."""

    sets: ClassVar[Mapping[str, ExampleSet]] = photo_sets.PHOTO_SETS

    size: Size | Literal["auto"]

    def with_inputs(
        self,
        inputs: Sequence[str],
        splits: dict[str, Split],
        class_names: tuple[str, ...],
        data_dir: Path,
    ) -> Data:
        files = list(map(Path, inputs))
        folder = (data_dir / photo_sets.FOLDER).absolute()
        names = [file.relative_to(folder).as_posix() for file in files]
        splits = with_file_names(splits, np.array(names))
        image_format = ImageFormat.fit([files[row] for row in splits["train"].ids], self.size)
        return image_format.as_data(files, splits, class_names, data_dir)


@dataclass(frozen=True, kw_only=True)
class PublicTexts(SampledSet):
    """A public set of short texts. conf/dataset/public_texts.yaml explains the options."""

    sets: ClassVar[Mapping[str, ExampleSet]] = TEXT_SETS

    def with_inputs(
        self,
        inputs: Sequence[str],
        splits: dict[str, Split],
        class_names: tuple[str, ...],
        data_dir: Path,
    ) -> Data:
        records = text_records(list(inputs))
        splits = {name: replace(split, inputs=records[split.ids]) for name, split in splits.items()}
        preprocessing = Preprocessing.for_table(plain_layout([], text="text"))
        return Data(splits, class_names, "text", preprocessing)
