"""How a run's method departs from the paper that it is named after."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from uqbench.results.folder import RunFolder
from uqbench.results.record import Finished
from uqbench.system.wording import in_words

DAGGER = "†"


def departures_of(folder: RunFolder, record: Finished) -> Iterator[str]:
    for method in _methods(record.options.get("method")):
        for option, fact in _facts().get(method.get("class"), {}).items():
            value = method.get(option, fact["paper"])
            is_off = (
                value in ("auto", "faint") and "auto" in fact and _sees_plain_inputs(folder, record)
            )
            if value != fact["paper"] and not is_off:
                yield fact["says"]


def with_dagger(label: str, departures: Sequence[str]) -> str:
    return label + DAGGER * bool(departures)


def footnotes(departures: Mapping[str, Sequence[str]]) -> list[str]:
    """From each row's departures, by its label."""
    alike: dict[str, list[str]] = {}
    for label, differences in sorted(departures.items()):
        if differences:
            alike.setdefault(in_words(differences), []).append(label)
    return [
        f"{DAGGER} {', '.join(labels)}: with {what}, unlike the paper."
        for what, labels in alike.items()
    ]


@cache
def _facts() -> dict[Any, dict[str, dict[str, Any]]]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))


def _methods(options: Any) -> Iterator[dict[str, Any]]:
    """With those inside it, such as an ensemble's base."""
    if isinstance(options, dict):
        yield options
        for value in options.values():
            yield from _methods(value)


def _sees_plain_inputs(folder: RunFolder, record: Finished) -> bool:
    if record.options.get("backbone", {}).get("frozen"):
        return False
    if record.modality:
        return record.modality not in ("image", "text")
    with suppress(Exception):  # a damaged file must not cost the tables
        return not {"images", "texts"} & folder.examples().keys()  # earlier releases stored some
    return False
