"""What a split is for. Stored files know a split by its name, which spells its role."""

from collections.abc import Iterable
from enum import StrEnum


class Role(StrEnum):
    TRAIN = "train"
    VAL = "val"
    INNER = "inner"  # takes the place of val in fitting, where val must stay unseen to be scored
    CAL = "cal"
    TEST = "test"
    OOD = "ood"  # ood_NAME: inputs of no known class
    VAL_OOD = "valood"  # valood_NAME: what evaluate=val would take as ood_NAME
    SHIFT = "shift"  # shift_CORRUPTION_LEVEL: a corrupted copy of the evaluated split
    SHIFTED = "shifted"  # shifted_NAME: a further labelled test set of the user's
    GROUP = "group"  # group_NAME: in metrics.csv alone, the mean over several OOD sets

    @classmethod
    def of(cls, split: str) -> "Role":
        return cls(split.partition("_")[0])

    def named(self, title: str) -> str:
        return f"{self}_{title}"

    def among(self, splits: Iterable[str]) -> list[str]:
        return [split for split in splits if Role.of(split) is self]


def title_of(split: str) -> str:
    """What the user calls it: `noise` for `ood_noise`."""
    return split.partition("_")[2] or split


def shift_split(corruption: str, level: int) -> str:
    return Role.SHIFT.named(f"{corruption}_{level}")


def shift_of(split: str) -> tuple[str, int]:
    corruption, _, level = title_of(split).rpartition("_")
    return corruption, int(level)
