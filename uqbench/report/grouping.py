"""Which runs may be compared, which are seeds of one row, and what to call each."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from uqbench.report.labels import as_text, row_labels, variants, varying
from uqbench.report.measures import Metric
from uqbench.report.runs import Run
from uqbench.report.statistics import Sample

T = TypeVar("T")
_CONFIDENCES = ("entropy", "one_minus_max_prob")
_SEED = re.compile(r" seed=\d+(?= |$)")


@dataclass(frozen=True, eq=False)
class Entry:
    """One configuration over its seeds: a row of a leaderboard."""

    label: str
    runs: list[Run]  # by seed

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(run.record.seed for run in self.runs)

    def has(self, metric: Metric) -> bool:
        return all(metric in run.measures for run in self.runs)

    def sample(self, metric: Metric) -> Sample:
        measures = [run.measures[metric] for run in self.runs]
        return Sample(
            self.seeds,
            np.array([each.value for each in measures]),
            {name: np.stack([each.terms[name] for each in measures]) for name in measures[0].terms},
            frozenset().union(*(run.networks for run in self.runs)),
        )

    def total(self, costs: Iterable[Metric]) -> float:
        return sum(self.sample(cost).mean for cost in costs)

    def commands(self) -> list[str]:
        """One sweep if that is sure to give just these runs; else a command for each."""
        stems = {_SEED.sub("", run.record.command) for run in self.runs}
        words = next(iter(stems)).split(" ")
        if len(self.runs) == 1 or len(stems) > 1 or {"--run", "score"} & {*words}:
            return [run.record.command for run in self.runs]
        return [" ".join([words[0], "-m", *words[1:], f"seed={','.join(map(str, self.seeds))}"])]


@dataclass(frozen=True, eq=False)
class Group:
    """Entries that saw the same examples and were scored alike."""

    title: str
    entries: list[Entry]
    notes: list[str]

    @property
    def first(self) -> Run:
        return self.entries[0].first


def group_runs(runs: Iterable[Run]) -> list[Group]:
    groups = []
    for namesakes in grouped(runs, lambda run: (run.record.dataset, run.record.evaluate)):
        parts = grouped(namesakes, lambda run: (sorted(run.record.splits.items()), run.bins))
        for part, variant in zip(parts, variants([part[0] for part in parts]), strict=True):
            record, entries = part[0].record, _entries(part)
            backbones = {run.record.backbone for run in part if "backbone" in run.record.options}
            title = record.dataset + (
                f", {backbones.pop()} backbone" if len(backbones) == 1 else ""
            )
            notes = list(_notes(entries))
            if variant:
                title += f" ({variant})"
                notes.append(
                    f"Other runs on {record.dataset} used other data or metric settings, so they "
                    "are ranked apart and not compared with these."
                )
            if record.evaluate != "test":
                title += ": VALIDATION split, not test results"
            groups.append(Group(title, entries, notes))
    return groups


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return [groups[name] for name in sorted(groups)]


def _entries(runs: list[Run]) -> list[Entry]:
    def row_of(run: Run) -> tuple[object, ...]:
        record = run.record
        # A method that uses no backbone is the same row in every backbone's folder.
        backbone = record.backbone if "backbone" in record.options or not run.machine else ""
        return record.method, backbone, record.config_id, record.ood_score, record.score_for_errors

    by_seed = ({run.record.seed: run for run in row} for row in grouped(runs, row_of))
    rows = [[row[seed] for seed in sorted(row)] for row in by_seed]
    labels = row_labels([row[0] for row in rows])
    return [Entry(label, row) for label, row in zip(labels, rows, strict=True)]


def _notes(entries: Sequence[Entry]) -> Iterable[str]:
    own = [entry for entry in entries if entry.first.machine]
    trained = [entry for entry in own if "trainer" in entry.first.record.options]
    # Labels show what varies within a method, but not what sets one method apart from another.
    methods = grouped(trained, lambda entry: entry.first.record.method)
    for name in varying([entry.first.options for entry in trained]):
        users: dict[str, list[str]] = {}
        for rows in methods:
            values = sorted({as_text(entry.first.options.get(name)) for entry in rows})
            users.setdefault(" and ".join(values), []).append(rows[0].first.record.method)
        if len(users) > 1 and not name.startswith(("method.", "backbone.")):
            uses = "; ".join(f"{value} for {', '.join(names)}" for value, names in users.items())
            yield f"The methods differ in {name}: {uses}."
    if old := [e.label for e in entries if e.first.record.score_for_errors not in _CONFIDENCES]:
        yield f"The AURC of {', '.join(old)} ranks errors by another score than its confidence."
    if mixed := [
        entry.label
        for entry in own
        if len({run.record.fingerprints.code for run in entry.runs}) > 1
    ]:
        yield (
            f"The seeds of {', '.join(mixed)} come from different versions of the code. Run the "
            "sweep again to bring them in line."
        )
    if len(machines := {run.machine for entry in own for run in entry.runs}) > 1:
        yield f"Times come from different set-ups: {'; '.join(sorted(map(str, machines)))}."
