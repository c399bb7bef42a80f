"""Phrases for notes, messages and labels."""

import re
from collections.abc import Iterable, Sequence

_FIGURE = re.compile(r"(?<![\w=])\d[\d,]*(\.\d+)?(e[+-]?\d+)?")
_LONGEST_ITEM = 60
_LONGEST_WORD = 200  # so that a path or a key stays whole


def abridged(text: str, longest: int = _LONGEST_ITEM) -> str:
    """On one line. A long text loses whole words from its middle, since causes stand last."""
    words = [
        word if len(word) <= _LONGEST_WORD else f"({len(word):,} characters)"
        for word in text.split()
    ]
    first, last = 1, len(words) - 1
    if len(whole := " ".join(words)) <= longest or first >= last:
        return whole
    room = longest - len(words[0]) - len(words[-1])
    while first < last - 1 and (room := room - len(words[first]) - len(words[last - 1]) - 2) > 0:
        first, last = first + 1, last - 1
    return " ".join([*words[:first], "...", *words[last:]]) if first < last else whole


def listed(items: Iterable[object], most: int = 12) -> str:
    """On one line, whatever the items hold."""
    texts = [abridged(str(item)) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def own_words(phrases: Sequence[Sequence[str]]) -> list[list[str]]:
    """The words of each phrase that are not in all of them, which is what tells it apart."""
    shared = set.intersection(*map(set, phrases))
    return [[word for word in phrase if word not in shared] for phrase in phrases]


def in_words(items: Sequence[str], most: int = 5) -> str:
    """As a sentence lists them: a, b and c."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{max(seconds, 1):.0f} s"


def figures_in(message: str) -> list[str]:
    return [found[0].rstrip(",") for found in _FIGURE.finditer(message)]


def without_figures(message: str) -> str:
    """The same for messages that differ only in their figures."""
    return _FIGURE.sub("#", message)


def figure(value: float) -> str:
    """With four decimals, unless they would hide it, as they do a target in small units."""
    return f"{value:.3g}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"
