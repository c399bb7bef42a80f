"""Corruptions of a text, each of which hits a share of its words."""

from collections.abc import Callable
from random import Random


def with_typos(text: str, share: float, random: Random) -> str:
    return " ".join(
        _typo(word, random) if random.random() < share else word for word in text.split()
    )


def with_dropped_words(text: str, share: float, random: Random) -> str:
    words = text.split()
    return " ".join([word for word in words if random.random() >= share] or words[:1])


def _typo(word: str, random: Random) -> str:
    """A letter is doubled, left out, or swapped with the next."""
    at = random.randrange(max(len(word) - 1, 1))
    pair = word[at : at + 2]
    slips = [slip for slip in (pair[0] + pair, pair[1:], pair[::-1]) if slip and slip != pair]
    return word[:at] + random.choice(slips) + word[at + 2 :]


TEXT_SHIFTS: dict[str, tuple[Callable[[str, float, Random], str], tuple[float, ...]]] = {
    "typos": (with_typos, (0.1, 0.2, 0.35, 0.5, 0.75)),
    "dropped_words": (with_dropped_words, (0.1, 0.2, 0.3, 0.45, 0.6)),
}
