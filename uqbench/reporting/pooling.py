"""Pool a row's runs into a `Sample`, whose examples are joined over splits and within groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqbench.reporting.measures import EVALUATED
from uqbench.reporting.metrics import Metric
from uqbench.reporting.runs import Run
from uqbench.reporting.statistics import Sample, SplitOverlap

_OUT_OF_FOLD_PARTS = 8


@dataclass(frozen=True, eq=False)
class Pooling:
    """The independent units, examples or groups, that a leaderboard's intervals count.

    Terms are summed within units, as for a cluster-robust variance. All rows of a leaderboard
    share one `Pooling`, so that their terms can be paired unit by unit.
    """

    splits: Sequence[Sequence[Run]]  # all rows' runs on each split of the data

    def sample(self, metric: Metric, runs_by_split: Sequence[Sequence[Run]]) -> Sample:
        """Return one row's sample of a metric, from its seeds on each split."""
        runs = [run for split in runs_by_split for run in split]
        share = float(np.mean([run.measures[metric].counted_share for run in runs]))
        seeds = tuple(sorted({run.record.seed for run in runs}))
        values = [
            np.array([run.measures[metric].value for run in split]) for split in runs_by_split
        ]
        terms = {
            name: self._unit_terms(metric, name, runs_by_split)
            for name in runs[0].measures[metric].terms
        }
        if len(runs) == 1 and runs[0].is_fitted_elsewhere and terms:
            return Sample(seeds, values[0], terms, is_fixed=True, counted_share=share)

        networks = frozenset[str]().union(*(run.networks for run in runs))
        seed_variance = float(np.mean([split.var() / max(len(split) - 1, 1) for split in values]))
        if len(runs_by_split) > 1:
            split_means = np.array([split.mean() for split in values])
            overlap = SplitOverlap(self._overlap_weight, seed_variance)
            return Sample(seeds, split_means, terms, networks, overlap, counted_share=share)
        sample = Sample(seeds, values[0], terms, networks, counted_share=share)
        return _as_folds(sample, seed_variance) if runs[0].record.out_of_fold else sample

    @cached_property
    def knows_groups(self) -> bool:
        """Whether on every split some run stored the groups of its examples."""
        return all(any(EVALUATED in run.groups for run in runs) for runs in self.splits)

    @property
    def _overlap_weight(self) -> float:
        """Half of Nadeau and Bengio's (2003) weight, n_test / n_train.

        Theirs also pays for the test rows that splits share. Joining the examples has allowed for
        those, and with the whole weight a 95% interval would cover 98%.
        """
        share = self.splits[0][0].test_share
        return share / (1 - share) / 2

    def _unit_terms(
        self, metric: Metric, name: str, runs_by_split: Sequence[Sequence[Run]]
    ) -> np.ndarray:
        """Return a row's terms on one set of examples, summed within units, as [seeds, units]."""
        splits = [  # each [seeds, examples]
            np.stack([run.measures[metric].terms[name] for run in runs]) for runs in runs_by_split
        ]
        if len(splits) > 1:
            splits = [terms.mean(axis=0, keepdims=True) for terms in splits]
        if name not in self._units:
            return splits[0]
        units = self._units[name]
        count = units.max() + 1
        # Each split weighs the same, and the terms are centred so that a unit's size adds no
        # variance of its own. Times `count`, the mean over units is the mean over examples.
        centre = np.mean([terms.mean(axis=1, keepdims=True) for terms in splits], axis=0)
        weighted = np.hstack([(terms - centre) / terms.shape[1] / len(splits) for terms in splits])
        return np.stack([count * np.bincount(units, seed, count) for seed in weighted])

    @cached_property
    def _units(self) -> dict[str, np.ndarray]:
        """For each set of examples, the index of each example's unit, split after split.

        A set is left out if each of its examples is a unit already.
        """
        units = {}
        for name in {name for runs in self.splits for run in runs for name in run.ids}:
            keys = self._unit_keys(name)
            if keys is not None:
                _, units[name] = np.unique(keys, return_inverse=True)
        return units

    def _unit_keys(self, name: str) -> np.ndarray | None:
        """Return the examples' groups, or else their ids if several splits may repeat them."""
        groups = [[run.groups[name] for run in runs if name in run.groups] for runs in self.splits]
        if all(groups):
            keys = np.concatenate([split[0] for split in groups])
            if np.ptp(keys) > 0:
                return keys
        ids = [[run.ids[name] for run in runs if name in run.ids] for runs in self.splits]
        if len(self.splits) > 1 and all(ids):
            return np.concatenate([split[0] for split in ids])
        return None


def _as_folds(sample: Sample, seed_variance: float) -> Sample:
    """Cut a sample of out-of-fold predictions into parts that stand for its folds.

    Those predictions come from several models, so even one seed gives an interval.
    """
    if not sample.terms:
        return sample
    sets = sample.mean_terms.values()
    count = min(_OUT_OF_FOLD_PARTS, *map(len, sets))
    if count < 2:
        return sample
    # The parts are random, since rows may take turns, as between two sexes or ten classes. All rows
    # of a leaderboard get the same parts, so that they can be paired.
    means = np.zeros(count)
    for terms in sets:
        parts = np.random.default_rng(0).permutation(len(terms)) % count
        means += np.bincount(parts, terms) / np.bincount(parts)
    return replace(
        sample,
        values=sample.mean + means - means.mean(),
        terms={name: terms[None] for name, terms in sample.mean_terms.items()},
        overlap=SplitOverlap(1 / (count - 1) / 2, seed_variance),
    )
