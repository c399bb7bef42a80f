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
from uqbench.data.readers.images import conform
from uqbench.data.source import Source
from uqbench.system.errors import UserError

_OOD_FOR_VAL = 5000
_OOD_TO_CHECK = 1000


@dataclass(frozen=True, kw_only=True)
class PublicImages(Source):
    unhashed = (*Source.unhashed, "download", "skip_ood")

    val: Fraction
    cal: Fraction
    split_seed: Natural
    download: bool
    limit: Count | None = None
    skip_ood: tuple[str, ...] = ()

    def splits(
        self,
        known: Archive,
        ood: Mapping[str, Archive],
        data_dir: Path,
        evaluate: Evaluated,
        with_val_ood: bool = False,
    ) -> dict[str, Split]:
        """`with_val_ood` is for sets whose training images come with their test images anyway."""
        pool = known.read(data_dir, train=True, download=self.download)
        if self.limit and self.limit < len(pool):
            shares = {"limit": self.limit / len(pool)}
            pool = pool.take(stratified_rows(pool.labels, shares, self.split_seed)["limit"])
        splits = split_up(pool, {"val": self.val, "cal": self.cal}, self.split_seed)
        if evaluate == "test":
            splits["test"] = known.read(data_dir, train=False, download=self.download)
        if unknown := sorted(set(self.skip_ood) - set(ood)):
            raise UserError(f"dataset.skip_ood names {unknown[0]}, but takes: {', '.join(ood)}.")
        for name, archive in ood.items():
            if name in self.skip_ood:
                continue
            without = f" To go on without it, add 'dataset.skip_ood=[{name}]'."
            other = archive.read(
                data_dir, train=evaluate == "val", download=self.download, otherwise=without
            )
            images = np.array(other.inputs[:_OOD_FOR_VAL]) if evaluate == "val" else other.inputs
            images = conform(images, pool.inputs.shape[1:])
            splits[Role.OOD.named(name)] = Split.unlabelled(images, first_id=int(other.ids[0]))
            if with_val_ood and evaluate == "test":
                spare = archive.read(data_dir, train=True, download=self.download).inputs
                images = conform(np.array(spare[:_OOD_TO_CHECK]), pool.inputs.shape[1:])
                splits[Role.VAL_OOD.named(name)] = Split.unlabelled(images)
        return splits
