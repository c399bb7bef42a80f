"""Group runs into rows, over their seeds and splits, and rows into leaderboards."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from uqbench.config.overrides import with_seeds_joined, without_override
from uqbench.reporting.departures import find_departures, with_dagger
from uqbench.reporting.labels import board_labels
from uqbench.reporting.metrics import Metric, TaskMetrics, decision_cost
from uqbench.reporting.pooling import Pooling
from uqbench.reporting.runs import Run
from uqbench.reporting.statistics import Sample
from uqbench.results.labels import Label, as_text, row_labels, varying_options
from uqbench.system.wording import counted

T = TypeVar("T")
RunsBySplit = dict[str, list[Run]]  # one configuration's seeds, by the `_data_key` of their split

_CONFIDENCE_SCORES = ("entropy", "one_minus_max_prob", "spread")
_SHOWN_IN_LABELS = ("method.", "score.", "calibrator.", "backbone.", "active.")


@dataclass(frozen=True, eq=False)
class Entry:
    """A row of a leaderboard: one configuration, with its runs over seeds and splits."""

    name: Label
    splits: list[list[Run]]  # the runs on each split, by seed
    pooling: Pooling

    @cached_property
    def label(self) -> str:
        """Its name as text, such as `ddu lr=0.1`."""
        return str(self.name)

    @property
    def heading(self) -> str:
        """Its label in a table, with a dagger if it departs from its paper."""
        return with_dagger(self.label, self.departures)

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.splits for run in runs]

    @property
    def first(self) -> Run:
        """The run of its first seed and split, which stands for what all its runs share."""
        return self.splits[0][0]

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(sorted({run.record.seed for run in self.runs}))

    @property
    def tuned(self) -> str:
        """The values that tuning chose, as text. Each split is tuned apart, so they may differ."""
        settings = []
        for name in self.first.tuned:
            values = [as_text(runs[0].tuned.get(name)) for runs in self.splits]
            shown = "/".join(values) if len(set(values)) > 1 else values[0]
            settings.append(f"{name}={shown}")
        return " ".join(settings)

    @cached_property
    def departures(self) -> list[str]:
        """Its departures from its paper on any split, since each split is tuned apart."""
        phrases = (phrase for runs in self.splits for phrase in find_departures(runs[0]))
        return list(dict.fromkeys(phrases))

    def has(self, metric: Metric) -> bool:
        return all(metric in run.measures for run in self.runs)

    def sample(self, metric: Metric) -> Sample:
        return self.pooling.sample(metric, self.splits)

    def mean(self, metric: Metric) -> float:
        """Return a metric's mean over the seeds of each split, and then over the splits."""
        values = [[run.measures[metric].value for run in runs] for runs in self.splits]
        return float(np.mean([np.mean(seeds) for seeds in values]))

    def total(self, costs: Iterable[Metric]) -> float:
        return sum(map(self.mean, costs))

    def commands(self) -> list[str]:
        """Return the commands that reproduce the row's runs, with seeds joined into sweeps."""
        has_every_seed = len(self.runs) == len(self.seeds) * len(self.splits)
        has_every_fold = has_every_seed and len(self.splits) == self.first.outer_folds
        commands = []
        for run in self.runs:
            command = run.record.command
            if has_every_fold:  # a command that names no fold runs them all
                command = without_override(command, "dataset.fold", run.options.get("dataset.fold"))
            commands.append((command, run.record.seed))
        return with_seeds_joined(commands)


@dataclass(frozen=True, eq=False)
class ComparableEntries:
    """The rows of one leaderboard, which saw the same examples and were scored alike."""

    entries: list[Entry]
    variant: Label  # what sets it apart from other leaderboards of its data set
    notes: list[str]  # what a reader should know before comparing its rows

    @property
    def first(self) -> Run:
        """One of its runs, which stands for what all of them share."""
        return self.entries[0].first

    @cached_property
    def title(self) -> str:
        return self._title(self.variant)

    @property
    def redacted_title(self) -> str:
        return self._title(self.variant.redacted())

    @cached_property
    def task_metrics(self) -> TaskMetrics:
        """Its task's metrics. If all rows have the same decision costs, those judge them."""
        costs = self.first.decision_costs
        if costs and all(entry.has(decision_cost(costs)) for entry in self.entries):
            return self.first.task_metrics.judged_by(decision_cost(costs))
        return self.first.task_metrics

    def _title(self, variant: Label) -> str:
        first = self.first
        runs = [entry.first for entry in self.entries]
        parts = [first.record.dataset]
        backbones = {run.record.backbone for run in runs if "backbone" in run.record.options}
        if len(backbones) == 1:
            parts.append(f"{backbones.pop()} backbone")
        split_count = len(self.entries[0].splits)
        if split_count > 1:
            parts.append(counted(split_count, "fold" if first.folds else "split"))
        if first.budget:
            parts.append(f"active learning up to {first.budget:,} labels")
        if all(run.trials for run in runs):
            parts.append("tuned")
        title = ", ".join(parts)
        if variant:
            title += f" ({variant})"
        if first.record.evaluate != "test":
            title += ": VALIDATION split, not test results"
        return title


def group_runs(runs: Iterable[Run]) -> list[ComparableEntries]:
    """Make a leaderboard for each set of splits that a row ran on, with all rows that ran on it."""
    boards = []
    for same_data in group_by(runs, lambda r: (r.record.dataset, r.record.evaluate, r.budget)):
        rows = [row for same_row in group_by(same_data, _row_key) for row in _rows(same_row)]
        by_splits = group_by(rows, lambda row: sorted(row.keys()))
        representatives = [same_splits[0] for same_splits in by_splits]
        variants = board_labels([[seeds[0] for seeds in row.values()] for row in representatives])
        for splits, variant in zip(representatives, variants, strict=True):
            covering = [row for row in rows if row.keys() >= splits.keys()]
            entries = _entries([[row[split] for split in splits] for row in covering])
            notes = list(_notes(entries, same_data, has_siblings=bool(variant)))
            boards.append(ComparableEntries(entries, variant, notes))
    return boards


def group_by(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    """Group items by the `repr` of their keys, which need not be hashable, and sort by it."""
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return [groups[name] for name in sorted(groups)]


def _row_key(run: Run) -> tuple[object, ...]:
    """Return what the runs of one row have in common, if they were also scored alike."""
    return *run.row_key, run.bins, sorted(run.record.splits)


def _data_key(run: Run) -> str:
    """Return what runs have in common if they saw the same examples and were scored alike."""
    return repr((sorted(run.record.splits.items()), run.bins))


def _rows(runs: list[Run]) -> list[RunsBySplit]:
    """Arrange one configuration's runs as one row, or as several if its data changed."""
    row = {}
    for same_split in group_by(runs, _data_key):
        if same_split[0].trials:  # tuning again, after an edit, may have chosen other values
            latest = max(same_split, key=lambda run: run.record.finished_at)
            same_split = [run for run in same_split if run.tuned == latest.tuned]
        by_seed = {run.record.seed: run for run in same_split}
        row[_data_key(same_split[0])] = [by_seed[seed] for seed in sorted(by_seed)]

    # If the same options gave different splits, the data changed between the runs.
    if len({repr(seeds[0].split_options) for seeds in row.values()}) < len(row):
        return [{split: seeds} for split, seeds in row.items()]
    order = sorted(row, key=lambda split: list(row[split][0].split_options.values()))
    return [{split: row[split] for split in order}]


def _entries(rows: list[list[list[Run]]]) -> list[Entry]:
    """Make the entries of a leaderboard from its runs, which are indexed by row, split and seed."""
    runs_by_split = [[run for seeds in split for run in seeds] for split in zip(*rows, strict=True)]
    pooling = Pooling(runs_by_split)
    labels = row_labels([row[0][0] for row in rows])
    return [Entry(label, row, pooling) for label, row in zip(labels, rows, strict=True)]


def _notes(entries: Sequence[Entry], same_data: list[Run], has_siblings: bool) -> Iterator[str]:
    """Yield the caveats of a leaderboard. `same_data` has all runs on its data set."""
    ours = [entry for entry in entries if not entry.first.is_imported]
    tuned = [entry for entry in ours if entry.first.trials]
    first = entries[0].first

    def labels(among: Sequence[Entry], applies: Callable[[Entry], bool]) -> str:
        return ", ".join(entry.label for entry in among if applies(entry))

    yield from _unequal_training(ours)
    fixed = labels(entries, lambda entry: len(entry.runs) == 1 and entry.first.is_fitted_elsewhere)
    if fixed:
        yield (
            f"The intervals and tests of {fixed} are over the examples alone. They speak of the "
            "very model that was fitted, and not of how it was made."
        )
    other = labels(
        entries, lambda entry: entry.first.record.score_for_errors not in _CONFIDENCE_SCORES
    )
    if other:
        yield f"The AURC of {other} ranks errors by another score than its confidence."
    if mixed := labels(ours, _mixes_code_versions):
        yield (
            f"The seeds of {mixed} come from different versions of the code. Run the sweep again "
            "to bring them in line."
        )
    versions = {
        (metric.name, metric.fingerprint)
        for entry in entries
        for run in entry.runs
        for metric in run.record.custom_metrics
    }
    for name, count in sorted(Counter(name for name, _ in versions).items()):
        if count > 1:
            yield (
                f"The runs got {name} from different versions of its code or options. Run them "
                "again to bring them in line, which trains nothing."
            )
    machines = {str(run.machine) for entry in ours for run in entry.runs}
    if len(machines) > 1:
        yield f"Times come from different set-ups: {'; '.join(sorted(machines))}."
    if tuned and first.record.evaluate == "val":
        yield "Tuning saw these examples, which flatters the tuned rows a little."
    if retuned := labels(tuned, lambda entry: _was_tuned_again(entry, same_data)):
        yield f"Runs from an earlier tuning of {retuned} are left out."
    if _is_split_by_groups(first) and not entries[0].pooling.knows_groups:
        yield (
            "These runs stored no groups, so the intervals take all rows as independent and may "
            "be too narrow. Run them again with force=true."
        )
    if has_siblings:
        yield (
            f"Other runs on {first.record.dataset} used other data, splits or metric settings, so "
            "they are ranked apart and not compared with these."
        )


def _unequal_training(entries: Sequence[Entry]) -> Iterator[str]:
    """Yield a note on each option, such as the learning rate, that differs between methods.

    Labels show what varies within a method, but not what sets one method apart from another.
    """
    runs = [entry.first for entry in entries]
    trained = [run for run in runs if "trainer" in run.record.options]
    searched = {name for run in runs if run.trials for name in run.tuned}
    methods = group_by(trained, lambda run: run.record.title)
    for name in varying_options([run.row_options for run in trained]):
        if name.startswith((*_SHOWN_IN_LABELS, *searched)):
            continue
        methods_by_value: dict[str, list[str]] = {}
        for rows in methods:
            values = sorted({as_text(run.row_options.get(name)) for run in rows})
            methods_by_value.setdefault(" and ".join(values), []).append(rows[0].record.title)
        if len(methods_by_value) > 1:
            uses = [f"{value} for {', '.join(names)}" for value, names in methods_by_value.items()]
            yield f"The methods differ in {name}: {'; '.join(uses)}."


def _mixes_code_versions(entry: Entry) -> bool:
    return len({run.record.fingerprints.code for run in entry.runs}) > 1


def _is_split_by_groups(run: Run) -> bool:
    """Tell whether a run's test rows were drawn as whole groups, and not named by the user."""
    options = run.options
    has_fixed_test = options.get("dataset.test_groups") or options.get("dataset.has_test_file")
    return bool(options.get("dataset.group")) and not has_fixed_test


def _was_tuned_again(entry: Entry, same_data: list[Run]) -> bool:
    """Tell whether some run of a row was left out, since a later tuning chose other values."""
    chosen = {_data_key(runs[0]): runs[0].tuned for runs in entry.splits}
    for run in same_data:
        has_other_values = chosen.get(_data_key(run), run.tuned) != run.tuned
        if has_other_values and _row_key(run) == _row_key(entry.first):
            return True
    return False
