"""Labels that say what sets rows, or leaderboards, apart."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from uqbench.core.roles import title_of
from uqbench.reporting.runs import Run

_IMPORTED, TUNED = "(imported)", "(tuned)"
_OPTION = re.compile(r"(?<= )([\w.]+)=(\S+)")
_SHORT_VALUE = 10


def row_labels(runs: Sequence[Run]) -> list[str]:
    """For one run of each row: its method, its backbone if they differ, and its own options."""
    networks = [run for run in runs if "backbone" in run.record.options]
    facts = [_backbone(run, networks) for run in networks]
    backbones, labels = dict(zip(networks, _differences(facts), strict=True)), {}
    for method, kind in {(run.record.title, _kind(run)) for run in runs}:
        namesakes = [run for run in runs if run.record.title == method]
        alike = [run for run in namesakes if _kind(run) == kind]
        peers = namesakes if kind == _IMPORTED else runs
        suffix = kind if any(_kind(peer) != kind for peer in peers) else ""
        details = _differences([_all_but_backbone(run, alike) for run in alike])
        for run, detail in zip(alike, details, strict=True):
            labels[run] = " ".join(filter(None, [method, suffix, backbones.get(run), detail]))
    return _distinct([labels[run] for run in runs], [run.record.config_id for run in runs])


def _kind(run: Run) -> str:
    return _IMPORTED if not run.machine else TUNED if run.trials else ""


def _backbone(run: Run, peers: Sequence[Run]) -> dict[str, Any]:
    """Its name stands for its class, and for a pretrained model's name."""
    options = _options(run, [peer for peer in peers if peer.record.backbone == run.record.backbone])
    options = {name: value for name, value in options.items() if name.startswith("backbone.")}
    options.pop("backbone.name", None)
    if "backbone.checkpoint" in options:
        options.pop("backbone.has_weights", None)
    return options | {"backbone.class": run.record.backbone}


def _all_but_backbone(run: Run, peers: Sequence[Run]) -> dict[str, Any]:
    options = {k: v for k, v in _options(run, peers).items() if not k.startswith("backbone.")}
    if not run.machine:  # all that is known of an imported run's backbone
        options["backbone.class"] = run.record.backbone
    if "method.ood_score" not in run.tuned:
        options["ood_score"] = run.record.ood_score
    return options | ({"error_score": score} if (score := run.record.error_score) else {})


def _options(run: Run, peers: Sequence[Run]) -> dict[str, Any]:
    """The record leaves out an option that is switched off, so that comes from the config."""
    lacking = {name: None for peer in peers for name in peer.asked if name not in run.asked}
    return run.asked | {name: run.settings[name] for name in lacking if name in run.settings}


def variants(splits: Sequence[Sequence[Run]]) -> list[str]:
    """What sets apart leaderboards with the same names, from a run on each of their splits."""
    runs = [board[0] for board in splits]
    facts = [
        {name: value for name, value in run.asked.items() if name.startswith("dataset.")}
        | {name: _common([each.split.get(name) for each in board]) for name in run.split}
        | {"metrics.bins": run.bins, "ood": sorted(map(title_of, run.record.ood_splits))}
        for run, board in zip(runs, splits, strict=True)
    ]
    data = _differences(
        [{name: digest[:6] for name, digest in run.record.splits.items()} for run in runs]
    )
    return _distinct(_differences(facts), [f"data {text}" for text in data])


def _common(values: Sequence[Any]) -> Any:
    distinct = dict.fromkeys(map(as_text, values))
    return values[0] if len(distinct) == 1 else ",".join(distinct)


def _differences(facts: Sequence[Mapping[str, Any]]) -> list[str]:
    shown = [
        {name: fact[name] for name in fact if _sets_apart(name, fact, facts)} for fact in facts
    ]
    names = {name: name.removesuffix(".class") for fact in shown for name in fact}
    endings = Counter(name.rpartition(".")[2] for name in names.values())
    short = {n: m if endings[end := m.rpartition(".")[2]] > 1 else end for n, m in names.items()}
    short["active.score"] = "picks"  # not to be taken for `score=`
    return [
        " ".join(
            f"{short[name]}={value.lower() if name.endswith('.class') else as_text(value)}"
            for name, value in fact.items()
        )
        for fact in shown
    ]


def _sets_apart(name: str, fact: Mapping[str, Any], facts: Sequence[Mapping[str, Any]]) -> bool:
    """An option of a nested method, such as an ensemble's base, counts only beside its own kind."""
    owners = [
        key
        for key in fact
        if key != name and key.endswith(".class") and name.startswith(key.removesuffix("class"))
    ]
    peers = (other for other in facts if all(other.get(key) == fact[key] for key in owners))
    return any(repr(other.get(name, ...)) != repr(fact[name]) for other in peers)


def varying(facts: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for fact in facts for name in fact)
    return [name for name in names if len({repr(fact.get(name, ...)) for fact in facts}) > 1]


def _distinct(labels: list[str], fallbacks: list[str]) -> list[str]:
    return [
        label if labels.count(label) == 1 else f"{label} {fallback}".strip()
        for label, fallback in zip(labels, fallbacks, strict=True)
    ]


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def shortened(labels: Sequence[str], longest: int) -> list[str]:
    """A long label loses the ends of its options' names, and then what its values share."""
    values: dict[str, set[str]] = {}
    for name, value in (pair for label in labels for pair in _OPTION.findall(label)):
        values.setdefault(name, set()).add(value)

    def cut(option: re.Match[str], cuts_value: bool) -> str:
        name, value = option.groups()
        if cuts_value and len(value) > _SHORT_VALUE and len(texts := list(values[name])) > 1:
            shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
            start = max(len(list(shared)) - 2, 0)
            value = "…" * bool(start) + value[start:]
            value = value[:_SHORT_VALUE] + "…" * (len(value) > _SHORT_VALUE)
        ending = name.rpartition(".")[2]
        return f"{ending[:4]}{'…' * (len(ending) > 4)}={value}"

    shorter = list(labels)
    for cuts_value in (False, True):
        trial = [
            _OPTION.sub(partial(cut, cuts_value=cuts_value), label)
            if len(label) > longest
            else label
            for label in labels
        ]
        if len(set(trial)) < len(set(labels)):
            break
        shorter = trial
        if max(map(len, trial)) <= longest:
            break
    return shorter
