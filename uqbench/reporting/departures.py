"""The options in which a run's method departs from the paper that it is named after."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from uqbench.reporting.runs import Run
from uqbench.results.survey import DAMAGE
from uqbench.system.wording import in_words

DAGGER = "†"


class PaperOption(NamedTuple):
    """An option whose default is not its paper's, as departures.yaml describes it."""

    paper: object  # the paper's value
    phrase: str  # names the departure
    auto_needs_images: bool = False


def find_departures(run: Run) -> Iterator[str]:
    """Yield a phrase, such as "latent noise", for each departure of a run's method."""
    for method in _nested_methods(run.record.options.get("method")):
        for name, option in _paper_options().get(str(method.get("class")), {}).items():
            value = method.get(name, option.paper)
            if value == option.paper:
                continue
            is_automatic = option.auto_needs_images and value in ("auto", "faint")
            if not (is_automatic and _has_plain_inputs(run)):
                yield option.phrase


def with_dagger(label: str, departures: Sequence[str]) -> str:
    """Mark a row's label with a dagger if the row departs from its paper."""
    return label + DAGGER if departures else label


def footnotes(departures: Mapping[str, Sequence[str]]) -> list[str]:
    """Explain the daggers, given each row's departures by its label."""
    labels_by_phrase: dict[str, list[str]] = {}
    for label, phrases in sorted(departures.items()):
        if phrases:
            labels_by_phrase.setdefault(in_words(phrases), []).append(label)
    return [
        f"{DAGGER} {', '.join(labels)}: with {phrase}, unlike the paper."
        for phrase, labels in labels_by_phrase.items()
    ]


@cache
def _paper_options() -> dict[str, dict[str, PaperOption]]:
    methods = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    return {
        method: {name: PaperOption(**fields) for name, fields in options.items()}
        for method, options in methods.items()
    }


def _nested_methods(options: object) -> Iterator[dict[str, object]]:
    """Yield a method's options, and those of each method inside it, such as an ensemble's base."""
    if isinstance(options, dict):
        yield options
        for value in options.values():
            yield from _nested_methods(value)


def _has_plain_inputs(run: Run) -> bool:
    """Tell whether a run's network saw vectors: no images, texts or frozen encoder's features."""
    if run.options.get("backbone.frozen") or run.options.get("backbone.encoders"):
        return False
    if run.record.modality:
        return run.record.modality not in ("image", "text")
    try:  # early releases did not record the modality, but stored some examples
        examples = run.content.examples()
    except DAMAGE:
        return False
    return "images" not in examples and "texts" not in examples
