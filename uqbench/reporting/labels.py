"""The labels of a data set's leaderboards, and short forms of labels for narrow places."""

from collections.abc import Iterable, Sequence

from uqbench.core.roles import split_title
from uqbench.reporting.runs import Run
from uqbench.results.labels import Label, Options, Setting, as_text, differing_settings, made_unique

# A shortened label keeps so many letters of an option's name, and of its value.
_NAME_LETTERS = 4
_VALUE_LETTERS = 10


def board_labels(boards: Sequence[Sequence[Run]]) -> list[Label]:
    """Label the leaderboards of one data set, given for each a run on each of its splits."""
    options = [_data_options(runs) for runs in boards]
    fingerprints = [
        {name: digest[:6] for name, digest in runs[0].record.splits.items()} for runs in boards
    ]
    fallbacks = [Label(("data",)) + label for label in differing_settings(fingerprints)]
    return made_unique(differing_settings(options), fallbacks)


def _data_options(runs: Sequence[Run]) -> Options:
    """Return what may set a leaderboard apart, given a run on each of its splits."""
    first = runs[0]
    options = {
        name: value for name, value in first.row_options.items() if name.startswith("dataset.")
    }
    for name in first.split_options:
        options[name] = _joined_values(run.split_options.get(name) for run in runs)
    options["metrics.bins"] = first.bins
    options["ood"] = sorted(map(split_title, first.record.ood_splits))
    return options


def _joined_values(values: Iterable[object]) -> str:
    return ",".join(dict.fromkeys(map(as_text, values)))


def shortened(labels: Sequence[Label], max_length: int) -> list[str]:
    """Return the labels as texts, of which the long ones are cut as far as they stay distinct.

    A long label first loses the ends of its options' names, and then what its values share.
    """
    values: dict[str, set[str]] = {}
    for label in labels:
        for setting in label.settings:
            values.setdefault(setting.name, set()).add(setting.value)

    def cut(label: Label, cuts_values: bool) -> str:
        if len(str(label)) <= max_length:
            return str(label)
        parts = []
        for part in label.parts:
            if isinstance(part, Setting):
                value = _short_value(part.value, values[part.name]) if cuts_values else part.value
                part = Setting(part.key, _cut(part.name.rpartition(".")[2], _NAME_LETTERS), value)
            parts.append(part)
        return str(Label(tuple(parts)))

    texts = [str(label) for label in labels]
    for cuts_values in (False, True):
        shorter = [cut(label, cuts_values) for label in labels]
        if len(set(shorter)) < len(set(texts)):
            break
        texts = shorter
        if max(map(len, texts)) <= max_length:
            break
    return texts


def _short_value(value: str, alternatives: set[str]) -> str:
    """Cut a long value to the letters around the first one in which its alternatives differ."""
    if len(value) <= _VALUE_LETTERS or len(alternatives) == 1:
        return value
    shared = value
    while not all(other.startswith(shared) for other in alternatives):
        shared = shared[:-1]
    start = len(shared) - 2
    if start > 0:
        value = f"…{value[start:]}"
    return _cut(value, _VALUE_LETTERS)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"
