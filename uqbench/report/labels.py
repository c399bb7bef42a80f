"""Labels that say what sets rows, or leaderboards, apart."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from uqbench.core.roles import title_of
from uqbench.report.runs import Run


def row_labels(runs: Sequence[Run]) -> list[str]:
    """For one run of each row: its method, its backbone if they differ, and its own options."""
    networks = [run for run in runs if "backbone" in run.record.options]
    facts = [_backbone(run, networks) for run in networks]
    backbones, labels = dict(zip(networks, _differences(facts), strict=True)), {}
    for method, is_imported in {(run.record.method, not run.machine) for run in runs}:
        namesakes = [run for run in runs if run.record.method == method]
        alike = [run for run in namesakes if (not run.machine) == is_imported]
        mark = "(imported)" if is_imported and len(alike) < len(namesakes) else ""
        details = _differences([_all_but_backbone(run, alike) for run in alike])
        for run, detail in zip(alike, details, strict=True):
            labels[run] = " ".join(filter(None, [method, mark, backbones.get(run), detail]))
    return _distinct([labels[run] for run in runs], [run.record.config_id for run in runs])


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
    options["ood_score"] = run.record.ood_score
    return options | ({"error_score": score} if (score := run.record.error_score) else {})


def _options(run: Run, peers: Sequence[Run]) -> dict[str, Any]:
    """The record leaves out an option that is switched off, so that comes from the config."""
    lacking = {name: None for peer in peers for name in peer.options if name not in run.options}
    return run.options | {name: run.settings[name] for name in lacking if name in run.settings}


def variants(runs: Sequence[Run]) -> list[str]:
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
            f"{short[name]}={value.lower() if name.endswith('.class') else as_text(value)}"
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


def varying(facts: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for own in facts for name in own)
    return [name for name in names if len({repr(own.get(name, ...)) for own in facts}) > 1]


def _distinct(labels: list[str], fallbacks: list[str]) -> list[str]:
    return [
        label if labels.count(label) == 1 else f"{label} {fallback}".strip()
        for label, fallback in zip(labels, fallbacks, strict=True)
    ]


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    return value if isinstance(value, str) else json.dumps(value)
