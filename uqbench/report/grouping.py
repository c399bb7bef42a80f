"""Which runs may be compared, which are seeds of one row, and what to call each."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from uqbench.core.roles import title_of
from uqbench.report.measures import Metric
from uqbench.report.runs import Run
from uqbench.report.statistics import Sample

T = TypeVar("T")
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
    for namesakes in grouped(
        runs, lambda run: (run.record.dataset, run.record.backbone, run.record.evaluate)
    ):
        parts = grouped(namesakes, lambda run: (sorted(run.record.splits.items()), run.bins))
        for part, variant in zip(parts, _variants([part[0] for part in parts]), strict=True):
            run, entries = part[0], _entries(part)
            title = f"{run.record.dataset}, {run.record.backbone} backbone" + (
                variant and f" ({variant})"
            )
            notes = list(_notes(entries))
            if variant:
                notes.append(
                    f"Other runs on {run.record.dataset} used other data or metric settings, so "
                    "they are ranked apart and not compared with these."
                )
            if run.record.evaluate != "test":
                title += ": VALIDATION split, not test results"
            groups.append(Group(title, entries, notes))
    return groups


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return [groups[name] for name in sorted(groups)]


def _entries(runs: list[Run]) -> list[Entry]:
    entries = []
    for namesakes in grouped(runs, lambda run: run.record.method):
        rows = grouped(namesakes, lambda run: (run.record.config_id, run.record.ood_score))
        has_own = any(run.machine for run in namesakes)
        for is_imported in (False, True):
            own = [row for row in rows if (row[0].machine is None) == is_imported]
            facts = [row[0].options | {"ood_score": row[0].record.ood_score} for row in own]
            details = _distinct(_differences(facts), [row[0].record.config_id for row in own])
            for row, detail in zip(own, details, strict=True):
                words = [
                    row[0].record.method,
                    "(imported)" if is_imported and has_own else "",
                    detail,
                ]
                label = " ".join(filter(None, words))
                entries.append(Entry(label, sorted(row, key=lambda run: run.record.seed)))
    return entries


def _variants(runs: Sequence[Run]) -> list[str]:
    """What sets apart groups with the same names: their options, or else their data."""
    facts = [
        {name: value for name, value in run.options.items() if name.startswith("dataset.")}
        | {"metrics.bins": run.bins, "ood": sorted(map(title_of, run.record.ood_splits))}
        for run in runs
    ]
    data = _differences(
        [{name: mark[:6] for name, mark in run.record.splits.items()} for run in runs]
    )
    return _distinct(_differences(facts), [f"data {text}" for text in data])


def _differences(facts: Sequence[Mapping[str, Any]]) -> list[str]:
    shown = [{name: own[name] for name in own if _sets_apart(name, own, facts)} for own in facts]
    names = {name: name.removesuffix(".class") for own in shown for name in own}
    endings = Counter(name.rpartition(".")[2] for name in names.values())
    short = {n: m if endings[end := m.rpartition(".")[2]] > 1 else end for n, m in names.items()}
    return [
        " ".join(
            f"{short[name]}={value.lower() if name.endswith('.class') else _text(value)}"
            for name, value in own.items()
        )
        for own in shown
    ]


def _sets_apart(name: str, own: Mapping[str, Any], facts: Sequence[Mapping[str, Any]]) -> bool:
    """An option of a nested method, such as an ensemble's base, counts only beside its own kind."""
    owners = [
        key
        for key in own
        if key != name and key.endswith(".class") and name.startswith(key.removesuffix("class"))
    ]
    peers = (other for other in facts if all(other.get(key) == own[key] for key in owners))
    return any(repr(other.get(name, ...)) != repr(own[name]) for other in peers)


def _varying(facts: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for own in facts for name in own)
    return [name for name in names if len({repr(own.get(name, ...)) for own in facts}) > 1]


def _distinct(labels: list[str], fallbacks: list[str]) -> list[str]:
    return [
        label if labels.count(label) == 1 else f"{label} {fallback}".strip()
        for label, fallback in zip(labels, fallbacks, strict=True)
    ]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _notes(entries: Sequence[Entry]) -> Iterable[str]:
    own = [entry for entry in entries if entry.first.machine]
    # Labels show what varies within a method, but not what sets one method apart from another.
    methods = grouped(own, lambda entry: entry.first.record.method)
    for name in _varying([entry.first.options for entry in own]):
        users: dict[str, list[str]] = {}
        for rows in methods:
            values = sorted({_text(entry.first.options.get(name)) for entry in rows})
            users.setdefault(" and ".join(values), []).append(rows[0].first.record.method)
        if len(users) > 1 and not name.startswith("method."):
            uses = "; ".join(f"{value} for {', '.join(names)}" for value, names in users.items())
            yield f"The methods differ in {name}: {uses}."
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
