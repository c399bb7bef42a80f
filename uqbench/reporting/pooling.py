"""From a row's runs to a sample: examples are joined over splits, and within their groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqbench.reporting.measures import KNOWN
from uqbench.reporting.metrics import Metric
from uqbench.reporting.runs import Run
from uqbench.reporting.statistics import Overlap, Sample

_USUAL_TEST_SHARE = 0.2
_FOLDS = 8


@dataclass(frozen=True, eq=False)
class Pooling:
    """The same for all rows of a leaderboard, so that their terms can be paired."""

    splits: Sequence[Sequence[Run]]  # all rows' runs on each split of the data

    def sample(self, metric: Metric, runs: Sequence[Sequence[Run]]) -> Sample:
        """`runs` has the row's seeds for each split."""
        every = [run for split in runs for run in split]
        seeds = tuple(sorted({run.record.seed for run in every}))
        networks = frozenset[str]().union(*(run.networks for run in every))
        values = [np.array([run.measures[metric].value for run in split]) for split in runs]
        terms = {}
        for name in every[0].measures[metric].terms:
            parts = [
                np.stack([run.measures[metric].terms[name] for run in split]) for split in runs
            ]
            if len(parts) > 1:
                parts = [part.mean(axis=0, keepdims=True) for part in parts]
            terms[name] = self._joined(name, parts)
        noise = np.mean([split.var() / max(len(split) - 1, 1) for split in values])
        if len(every) == 1 and every[0].is_fitted_elsewhere and terms:
            return Sample(seeds, values[0], terms, is_fixed=True)
        if len(runs) == 1:
            whole = Sample(seeds, values[0], terms, networks)
            return _as_folds(whole, float(noise)) if every[0].record.out_of_fold else whole
        overlap = Overlap(self._weight, float(noise))
        return Sample(seeds, np.array([split.mean() for split in values]), terms, networks, overlap)

    @cached_property
    def knows_groups(self) -> bool:
        return all(any(KNOWN in run.groups for run in runs) for runs in self.splits)

    @property
    def _weight(self) -> float:
        """Half of Nadeau and Bengio's (2003), which also pays for test rows that splits share.

        Joining the examples has allowed for those, and their whole term would cover 98%.
        """
        first = self.splits[0][0]
        share = 1 / first.folds if first.folds else first.options.get("dataset.test", 1)
        share = share if share < 1 else _USUAL_TEST_SHARE  # generated data give a count
        return share / (1 - share) / 2

    def _joined(self, name: str, parts: Sequence[np.ndarray]) -> np.ndarray:
        """[S, units], with each split's terms [S, N] added to their independent units."""
        if (places := self._places.get(name)) is None:
            return parts[0]
        count = max(units.max() for units in places) + 1
        centre = np.mean([part.mean(axis=1, keepdims=True) for part in parts], axis=0)
        shares = np.hstack([(part - centre) / part.shape[1] / len(parts) for part in parts])
        place = np.concatenate(places)
        return np.stack([count * np.bincount(place, row, count) for row in shares])

    @cached_property
    def _places(self) -> dict[str, list[np.ndarray]]:
        """By set and split, each example's unit. A set of independent examples needs none."""
        places = {}
        for name in {name for runs in self.splits for run in runs for name in run.ids}:
            groups = [
                [run.groups[name] for run in runs if name in run.groups] for runs in self.splits
            ]
            ids = [[run.ids[name] for run in runs if name in run.ids] for runs in self.splits]
            has_groups = all(groups) and np.ptp(np.concatenate([found[0] for found in groups])) > 0
            if has_groups or (len(self.splits) > 1 and all(ids)):
                units = [found[0] for found in (groups if has_groups else ids)]
                _, place = np.unique(np.concatenate(units), return_inverse=True)
                places[name] = np.split(place, np.cumsum([len(found) for found in units])[:-1])
        return places


def _as_folds(sample: Sample, seed_noise: float) -> Sample:
    """Rows out of fold come from several models, so that even one seed gives an interval."""
    count = min(_FOLDS, *map(len, sample.mean_terms.values())) if sample.terms else 1
    if count < 2:
        return sample
    parts = sample.mean_terms.values()
    means = np.array([sum(terms[k::count].mean() for terms in parts) for k in range(count)])
    return replace(
        sample,
        values=sample.mean + means - means.mean(),
        terms={name: terms[None] for name, terms in sample.mean_terms.items()},
        overlap=Overlap(1 / (count - 1) / 2, seed_noise),
    )
