"""Which runs may be compared, which are seeds of one row, and what to call each."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from uqbench.reporting.departures import departures_of, with_dagger
from uqbench.reporting.labels import as_text, row_labels, variants, varying
from uqbench.reporting.metrics import Lineup, Metric, cost_of
from uqbench.reporting.pooling import Pooling
from uqbench.reporting.runs import Run
from uqbench.reporting.statistics import Sample
from uqbench.system.wording import counted

T = TypeVar("T")
RunsBySplit = dict[str, list[Run]]  # one configuration's seeds, by the content of their split
_CONFIDENCES = ("entropy", "one_minus_max_prob", "spread")
_IN_LABELS = ("method.", "score.", "calibrator.", "backbone.", "active.")
_SEED = re.compile(r" seed=\d+(?= |$)")
_FOLD = re.compile(r" \+*dataset\.fold=\d+(?= |$)")


@dataclass(frozen=True, eq=False)
class Entry:
    """One configuration over its seeds and splits: a row of a leaderboard."""

    label: str
    splits: list[list[Run]]  # each by seed
    pooling: Pooling

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.splits for run in runs]

    @property
    def first(self) -> Run:
        return self.splits[0][0]

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(sorted({run.record.seed for run in self.runs}))

    @property
    def tuned(self) -> str:
        """What tuning chose. Each split is tuned apart, so an option may have several values."""
        return " ".join(
            f"{name}={'/'.join(values if len(set(values)) > 1 else values[:1])}"
            for name in self.first.tuned
            if (values := [as_text(runs[0].tuned.get(name)) for runs in self.splits])
        )

    @cached_property
    def departures(self) -> list[str]:
        """From its paper, on any split, since each is tuned apart."""
        firsts = (runs[0] for runs in self.splits)
        return [*dict.fromkeys(d for run in firsts for d in departures_of(run.folder, run.record))]

    @property
    def heading(self) -> str:
        """Its label in a table."""
        return with_dagger(self.label, self.departures)

    def has(self, metric: Metric) -> bool:
        return all(metric in run.measures for run in self.runs)

    def sample(self, metric: Metric) -> Sample:
        return self.pooling.sample(metric, self.splits)

    def mean(self, metric: Metric) -> float:
        values = [[run.measures[metric].value for run in runs] for runs in self.splits]
        return float(np.mean([np.mean(seeds) for seeds in values]))

    def total(self, costs: Iterable[Metric]) -> float:
        return sum(map(self.mean, costs))

    def commands(self) -> list[str]:
        """Sweeps where they are sure to give just these runs; else a command for each."""
        folds = self.first.options.get("dataset.folds")
        is_whole = (
            len(self.runs) == len(self.seeds) * len(self.splits) and len(self.splits) == folds
        )
        seeds: dict[str, dict[int, str]] = {}
        for run in self.runs:
            command = _FOLD.sub("", run.record.command) if is_whole else run.record.command
            seeds.setdefault(_SEED.sub("", command), {})[run.record.seed] = command
        commands: list[str] = []
        for stem, by_seed in seeds.items():
            first, *words = stem.split(" ")
            if len(by_seed) == 1 or {"--run", "score"} & {*words}:
                commands += by_seed.values()
            else:
                commands.append(
                    " ".join([first, "-m", *words, f"seed={','.join(map(str, by_seed))}"])
                )
        return commands


@dataclass(frozen=True, eq=False)
class Group:
    """Entries that saw the same examples and were scored alike."""

    title: str
    entries: list[Entry]
    notes: list[str]

    @property
    def first(self) -> Run:
        return self.entries[0].first

    @cached_property
    def lineup(self) -> Lineup:
        """Where all rows have the same costs, those judge them."""
        costs, lineup = self.first.record.costs, self.first.lineup
        if costs and all(entry.has(cost_of(costs)) for entry in self.entries):
            return lineup.judged_by(cost_of(costs))
        return lineup


def group_runs(runs: Iterable[Run]) -> list[Group]:
    """A leaderboard for each set of splits that a row ran on, with all rows that ran on them."""
    groups = []
    for namesakes in grouped(
        runs, lambda run: (run.record.dataset, run.record.evaluate, run.budget)
    ):
        rows = [row for alike in grouped(namesakes, _row_key) for row in _rows(alike)]
        layouts = [alike[0] for alike in grouped(rows, sorted)]
        names = variants([[runs[0] for runs in layout.values()] for layout in layouts])
        for layout, variant in zip(layouts, names, strict=True):
            covering = [
                [row[data] for data in layout] for row in rows if row.keys() >= layout.keys()
            ]
            groups.append(_group(covering, variant, namesakes))
    return groups


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return [groups[name] for name in sorted(groups)]


def _row_key(run: Run) -> tuple[object, ...]:
    record = run.record
    # A method that uses no backbone is the same row in every backbone's folder.
    backbone = record.backbone if "backbone" in record.options or not run.machine else ""
    score = "" if "method.ood_score" in run.tuned else record.ood_score
    scoring = score, record.score_for_errors, run.bins, sorted(record.splits)
    return record.title, backbone, sorted(run.asked.items()), scoring


def _data_key(run: Run) -> str:
    return repr((sorted(run.record.splits.items()), run.bins))


def _rows(runs: list[Run]) -> list[RunsBySplit]:
    """One row, unless the data changed between its runs."""
    row = {}
    for seeds in grouped(runs, _data_key):
        if seeds[0].trials:  # tuning again, after an edit, may have chosen other values
            latest = max(seeds, key=lambda run: run.record.finished_at)
            seeds = [run for run in seeds if run.tuned == latest.tuned]
        by_seed = {run.record.seed: run for run in seeds}
        row[_data_key(seeds[0])] = [by_seed[seed] for seed in sorted(by_seed)]
    if len({repr(seeds[0].split) for seeds in row.values()}) < len(row):
        return [{data: seeds} for data, seeds in row.items()]
    return [dict(sorted(row.items(), key=lambda item: list(item[1][0].split.values())))]


def _group(rows: list[list[list[Run]]], variant: str, namesakes: list[Run]) -> Group:
    pooling = Pooling(
        [[run for runs in split for run in runs] for split in zip(*rows, strict=True)]
    )
    labels = row_labels([row[0][0] for row in rows])
    entries = [Entry(label, row, pooling) for label, row in zip(labels, rows, strict=True)]
    first = entries[0].first
    record, notes = first.record, list(_notes(entries, namesakes))
    backbones = {e.first.record.backbone for e in entries if "backbone" in e.first.record.options}
    parts = [record.dataset, *([f"{backbones.pop()} backbone"] if len(backbones) == 1 else [])]
    if (count := len(rows[0])) > 1:
        parts.append(counted(count, "fold" if first.folds else "split"))
    parts += [f"active learning up to {first.budget:,} labels"] if first.budget else []
    title = ", ".join(parts + ["tuned"] * all(entry.first.trials for entry in entries))
    if variant:
        title += f" ({variant})"
        notes.append(
            f"Other runs on {record.dataset} used other data, splits or metric settings, so they "
            "are ranked apart and not compared with these."
        )
    if record.evaluate != "test":
        title += ": VALIDATION split, not test results"
    return Group(title, entries, notes)


def _notes(entries: Sequence[Entry], namesakes: list[Run]) -> Iterable[str]:
    native = [entry for entry in entries if entry.first.machine]
    trained = [entry for entry in native if "trainer" in entry.first.record.options]
    tuned = [entry for entry in native if entry.first.trials]
    # Labels show what varies within a method, but not what sets one method apart from another.
    methods = grouped(trained, lambda entry: entry.first.record.title)
    searched = {name for entry in tuned for name in entry.first.tuned}
    for name in varying([entry.first.asked for entry in trained]):
        users: dict[str, list[str]] = {}
        for rows in methods:
            values = sorted({as_text(entry.first.asked.get(name)) for entry in rows})
            users.setdefault(" and ".join(values), []).append(rows[0].first.record.title)
        if len(users) > 1 and not name.startswith((*_IN_LABELS, *searched)):
            uses = "; ".join(f"{value} for {', '.join(names)}" for value, names in users.items())
            yield f"The methods differ in {name}: {uses}."
    if fixed := [e.label for e in entries if len(e.runs) == 1 and e.first.is_fitted_elsewhere]:
        yield (
            f"The intervals and tests of {', '.join(fixed)} are over the examples alone. They "
            "speak of the very model that was fitted, and not of how it was made."
        )
    if old := [e.label for e in entries if e.first.record.score_for_errors not in _CONFIDENCES]:
        yield f"The AURC of {', '.join(old)} ranks errors by another score than its confidence."
    if mixed := [
        entry.label
        for entry in native
        if len({run.record.fingerprints.code for run in entry.runs}) > 1
    ]:
        yield (
            f"The seeds of {', '.join(mixed)} come from different versions of the code. Run the "
            "sweep again to bring them in line."
        )
    if len(machines := {run.machine for entry in native for run in entry.runs}) > 1:
        yield f"Times come from different set-ups: {'; '.join(sorted(map(str, machines)))}."
    if tuned and tuned[0].first.record.evaluate == "val":
        yield "Tuning saw these examples, which flatters the tuned rows a little."
    if again := [entry.label for entry in tuned if _was_tuned_again(entry, namesakes)]:
        yield f"Runs from an earlier tuning of {', '.join(again)} are left out."
    options = entries[0].first.options
    is_grouped = options.get("dataset.group") and not options.get("dataset.test_groups")
    if (
        is_grouped
        and not options.get("dataset.has_test_file")
        and not entries[0].pooling.knows_groups
    ):
        yield (
            "These runs stored no groups, so the intervals take all rows as independent and may "
            "be too narrow. Run them again with force=true."
        )


def _was_tuned_again(entry: Entry, namesakes: list[Run]) -> bool:
    chosen = {_data_key(runs[0]): runs[0].tuned for runs in entry.splits}
    return any(
        chosen.get(_data_key(run), run.tuned) != run.tuned
        and _row_key(run) == _row_key(entry.first)
        for run in namesakes
    )
