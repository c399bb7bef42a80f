"""Phrases for notes, messages and labels."""

import re
from collections.abc import Iterable, Sequence

_NUMBER = re.compile(r"(?<![\w=])\d[\d,]*(\.\d+)?(e[+-]?\d+)?")  # not in a name or after a key
_MAX_ITEM_LENGTH = 60
_MAX_WORD_LENGTH = 200  # so that a path or a key stays whole


def abridged(text: str, longest: int = _MAX_ITEM_LENGTH) -> str:
    """Return a text on one line, of about `longest` characters at most.

    It loses whole words from its middle, since an error's cause often stands last.

    >>> abridged("one two three four five six", longest=18)
    'one two ... five six'
    """
    words = [
        word if len(word) <= _MAX_WORD_LENGTH else f"({len(word):,} characters)"
        for word in text.split()
    ]
    whole = " ".join(words)
    if len(whole) <= longest or len(words) <= 2:
        return whole
    start, stop = 1, len(words) - 1  # of the words that are left out
    room = longest - len(words[0]) - len(words[-1])
    while stop - start > 1:
        room -= len(words[start]) + len(words[stop - 1]) + 2
        if room <= 0:
            break
        start += 1
        stop -= 1
    if start == stop:
        return whole
    return " ".join([*words[:start], "...", *words[stop:]])


def listed(items: Iterable[object], most: int = 12) -> str:
    """Return the first `most` items on one line, each abridged, and count the rest.

    >>> listed(range(5), most=3)
    '0, 1, 2 and 2 more'
    """
    texts = [abridged(str(item)) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def in_words(items: Sequence[str], most: int = 5) -> str:
    """List at most `most` items as a sentence would.

    >>> in_words(["a", "b", "c"]), in_words(["a", "b", "c"], most=2)
    ('a, b and c', 'a and 2 others')
    """
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} others"]
    all_but_last = ", ".join(items[:-1])
    return " and ".join(part for part in (all_but_last, *items[-1:]) if part)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, which is in the plural unless the count is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_paragraph(kind: type) -> str:
    """Return the start of a class's docstring, which describes it in the report."""
    text = kind.__doc__ or ""
    if text.startswith(f"{kind.__name__}("):  # a dataclass without one gets its signature
        return ""
    return " ".join(text.strip().split("\n\n")[0].split())


def distinguishing_words(phrases: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the words of each phrase that are not in all phrases, and so tell it apart."""
    common = set.intersection(*map(set, phrases))
    return [[word for word in phrase if word not in common] for phrase in phrases]


def duration(seconds: float) -> str:
    """Format a time in seconds, minutes or hours, whichever reads best."""
    if seconds >= 90 * 60:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 90:
        return f"{seconds / 60:.0f} min"
    return f"{max(seconds, 1):.0f} s"


def numbers_in(message: str) -> list[str]:
    """Return the numbers in a message, as they are written."""
    return [match[0].rstrip(",") for match in _NUMBER.finditer(message)]


def mask_numbers(message: str) -> str:
    """Return a message with # for each number, so that messages of one kind become equal."""
    return _NUMBER.sub("#", message)


def format_number(value: float) -> str:
    """Format a number with four decimals, or with three significant digits if it is tiny."""
    return f"{value:.3g}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"
