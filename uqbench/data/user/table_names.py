"""What a column's name says about it."""

import re
from typing import Literal

from uqbench.runtime.spelling import name_key

_ID = r"(.* )?(id|index)|column 1|unnamed: 0"
_PATTERNS = {
    "row": rf"{_ID}|row ?(name|number)?s?|no|nr|key|serial( number)?|record( number)?",
    "time": r"(.* )?(year|yr|month|week|day|hour|minute|second|time|period|age)s?( .*)?",
    "birth": r".*(birth|\bborn\b|\bdob\b|\bbday\b|geburt|naissance|nacimiento|nasc).*",
}


def suggests(name: str, kind: Literal["row", "time", "birth"]) -> bool:
    words = name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)[.-](?=[^\W\d])", " ", name))
    return bool(re.fullmatch(_PATTERNS[kind], words))
