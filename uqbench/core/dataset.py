"""The base of every data set: the options that describe it, and how it is loaded."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

from uqbench.core.data import Data, Evaluated
from uqbench.core.histograms import Variable
from uqbench.core.options import Count, Natural, Options
from uqbench.core.profile import Profile
from uqbench.system.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Dataset(Options, ABC):
    """A data set as a config describes it, which `load` turns into `Data`.

    Attributes:
        name: The name of its folder among the runs.
        ood: The file or folder of each further OOD test set, by its name.
        val_ood: The same for OOD sets to tune and choose on.
        near: The names of the OOD sets that resemble the training data. With any, the rest are far.
        inner_fold: With [k, n], evaluate=val cuts train and val into n folds, scores the k-th, and
            fits to the others.
    """

    unhashed: ClassVar[tuple[str, ...]] = ("name", "path", "ood", "val_ood", "near")
    is_public: ClassVar[bool] = False  # whether its examples may be shown unasked

    name: str
    ood: dict[str, str] = field(default_factory=dict)
    val_ood: dict[str, str] = field(default_factory=dict)
    near: tuple[str, ...] = ()
    inner_fold: tuple[Natural, Count] | None = None

    @abstractmethod
    def load(self, data_dir: Path, evaluate: Evaluated) -> Data:
        """Read and split the data. With evaluate="val", no example of any test set is in them."""

    def with_other_split(self) -> Self:
        """Return this data set split the other way with regard to `Data.ambiguous_unit_column`.

        If it was split by that column, the result is not, and the other way round. A data set with
        no such column gives the same splits as before.
        """
        return self

    def fit_profile(self, data: Data) -> Profile:
        """Summarise the training examples, so that later ones can be compared with them."""
        return Profile()

    def variables(self, data: Data, split: str) -> list[Variable]:
        """Return the columns by which slices of a split's examples can be described."""
        return []

    def with_groups(self, data: Data, by: tuple[str, ...]) -> Data:
        """Return the data with each labelled example's group in each of the columns `by`."""
        raise UserError("metrics.by names columns, so it needs dataset=table.")
