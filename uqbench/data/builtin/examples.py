"""The listed examples of a public set of photos or texts, and the rule that samples them."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from uqbench.core.roles import Role

# How a sample is divided among the official splits that a set has.
_PART_WEIGHTS = {"": 1.0, "train": 0.6, "val": 0.15, "test": 0.25}
_SHIFTED_SHARE = 1 / 7  # of the sample's size, for each shifted set, which comes on top


class Example(NamedTuple):
    """A photo or a text of a public set.

    Attributes:
        input: The path of a photo, or the text itself.
        label: The name of its class.
        group: A name that it shares only with its repeated shots, such as those of one tile.
        part: Its official split (train, val, test or shifted_NAME), or an empty text if none.
    """

    input: str
    label: str
    group: str
    part: str = ""

    @property
    def is_shifted(self) -> bool:
        """Whether it belongs to a further test set, of another domain."""
        return self.part.startswith(Role.SHIFTED)


class ExampleSet(Protocol):
    """A public set that can list its examples."""

    @property
    def credit(self) -> str:
        """Its authors and its licence."""

    def examples(self, data_dir: Path, download: bool) -> list[Example]:
        """Return all examples, after downloading them if that is needed and allowed."""


def sample(examples: Sequence[Example], size: int | None) -> list[Example]:
    """Return about `size` of the examples, or with None, all. A larger sample contains a smaller.

    No seed plays a part, so every split of a set has the same examples, which are encoded once.
    Each official split gets a fixed share, filled with whole groups in the classes' proportions.
    """
    parts: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        parts[example.part].append(example)
    total_weight = sum(_PART_WEIGHTS.get(part, 0) for part in parts)

    chosen: list[Example] = []
    for part, members in sorted(parts.items()):
        share = _SHIFTED_SHARE if members[0].is_shifted else _PART_WEIGHTS[part] / total_weight
        end = len(chosen) + (len(members) if size is None else round(share * size))
        for group in _in_sampling_order(members):
            if len(chosen) >= end:
                break
            chosen += group
    return chosen


def _in_sampling_order(examples: Sequence[Example]) -> list[list[Example]]:
    """Return the groups, so ordered that any first few of them have the classes' proportions.

    Within a class, the order is that of the SHA-256 of the groups' names.
    """
    groups: dict[bytes, list[Example]] = defaultdict(list)
    for example in examples:
        groups[hashlib.sha256(example.group.encode()).digest()].append(example)
    hashes_by_class: dict[str, list[bytes]] = defaultdict(list)
    for name_hash in sorted(groups):
        hashes_by_class[groups[name_hash][0].label].append(name_hash)
    turns = [
        (rank / len(hashes), name_hash)
        for hashes in hashes_by_class.values()
        for rank, name_hash in enumerate(hashes)
    ]
    return [groups[name_hash] for _, name_hash in sorted(turns)]
