"""What the public image sets share: an official test set, and other such sets as OOD."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqbench.core.data import Evaluated, Split
from uqbench.core.options import Count, Fraction, Natural
from uqbench.core.roles import Role
from uqbench.core.splitting import split_up, stratified_rows
from uqbench.data.builtin.archives import Archive
from uqbench.data.source import Source
from uqbench.runtime.image_decoding import Decoder
from uqbench.system.errors import UserError

# Both are taken from the start of an OOD set's training part, so neither is ever tested on.
_OOD_SIZE_WITH_EVALUATE_VAL = 5000
_VAL_OOD_SIZE = 1000


@dataclass(frozen=True, kw_only=True)
class PublicImages(Source):
    """A public image set, from whose training part val and cal are cut."""

    unhashed = (*Source.unhashed, "download", "skip_ood")

    val: Fraction
    cal: Fraction
    split_seed: Natural
    download: bool
    limit: Count | None = None  # of the images that train, val and cal share
    skip_ood: tuple[str, ...] = ()

    def read_splits(
        self,
        archive: Archive,
        ood_archives: Mapping[str, Archive],
        data_dir: Path,
        evaluate: Evaluated,
        with_val_ood: bool = False,
    ) -> dict[str, Split]:
        """Read the labelled splits from `archive`, and an OOD split from each of `ood_archives`.

        `with_val_ood` adds the splits valood_NAME. It suits OOD sets whose training part comes in
        one download with their test part.
        """
        pool = archive.read(data_dir, train=True, download=self.download)
        if self.limit and self.limit < len(pool):
            shares = {"limit": self.limit / len(pool)}
            pool = pool.take(stratified_rows(pool.labels, shares, self.split_seed)["limit"])
        splits = split_up(pool, {"val": self.val, "cal": self.cal}, self.split_seed)
        if evaluate == "test":
            splits["test"] = archive.read(data_dir, train=False, download=self.download)

        if unknown := sorted(set(self.skip_ood) - set(ood_archives)):
            raise UserError(
                f"dataset.skip_ood names {unknown[0]}, but takes: {', '.join(ood_archives)}."
            )
        shape = pool.inputs.shape[1:]
        for name, ood_archive in ood_archives.items():
            if name in self.skip_ood:
                continue
            how_to_skip = f" To go on without it, add 'dataset.skip_ood=[{name}]'."
            ood = ood_archive.read(
                data_dir, train=evaluate == "val", download=self.download, other_fix=how_to_skip
            )
            images = ood.inputs if evaluate == "test" else _first(ood, _OOD_SIZE_WITH_EVALUATE_VAL)
            images = Decoder(shape).convert(images)
            splits[Role.OOD.named(name)] = Split.unlabelled(images, first_id=int(ood.ids[0]))
            if with_val_ood and evaluate == "test":
                training_part = ood_archive.read(data_dir, train=True, download=self.download)
                images = Decoder(shape).convert(_first(training_part, _VAL_OOD_SIZE))
                splits[Role.VAL_OOD.named(name)] = Split.unlabelled(images)
        return splits


def _first(split: Split, count: int) -> np.ndarray:
    """Return a copy of the first inputs, so that the memory of the others can be freed."""
    return np.array(split.inputs[:count])
