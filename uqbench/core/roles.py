"""The roles of splits. Stored files know a split by its name, ROLE or ROLE_TITLE."""

from collections.abc import Iterable
from enum import StrEnum


class Role(StrEnum):
    """The purpose of a split, whose name starts with the role's value."""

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
        """Return the role that a split's name spells."""
        return cls(split.partition("_")[0])

    def named(self, title: str) -> str:
        """Return the name of the split with this role and title, such as `ood_noise`."""
        return f"{self}_{title}"

    def among(self, splits: Iterable[str]) -> list[str]:
        """Return those names of splits that have this role."""
        return [split for split in splits if Role.of(split) is self]


def split_title(split: str) -> str:
    """Return what the user calls a split: `noise` for `ood_noise`, and `test` for `test`."""
    return split.partition("_")[2] or split


def shift_split(corruption: str, level: int) -> str:
    """Return the name of the split that has this corruption at this level."""
    return Role.SHIFT.named(f"{corruption}_{level}")


def parse_shift_split(split: str) -> tuple[str, int]:
    """Return the corruption and the level that the name of a corrupted split spells."""
    corruption, _, level = split_title(split).rpartition("_")
    return corruption, int(level)
