"""What a column's name says about it."""

import re
from typing import Literal

from uqbench.runtime.spelling import name_key

_UNITS = (
    "patient|pat|pt|subject|subj|participant|person|individual|user|customer|cust|client|member|"
    "student|household|donor|speaker|writer|author|session|case|animal|device|account"
)
_ID = r"(.* )?(id|index)|column 1|unnamed: 0"
_PATTERNS = {
    "id": _ID,
    # A person or the like, who may have several rows.
    "unit": rf"({_UNITS}) ?(id|no|nr|nbr|num|number|code|name|key|#)?|id|pid|uid|mrn",
    "row": rf"{_ID}|row ?(name|number)?s?|no|nr|key|serial( number)?|record( number)?",
    "time": r"(.* )?(year|yr|month|week|day|hour|minute|second|time|period|age)s?( .*)?",
    "date": r"(.* )?(date|datetime|timestamp|time|day)( .*)?",
    "birth": r".*(birth|\bborn\b|\bdob\b|\bbday\b|geburt|naissance|nacimiento|nasc).*",
}


def suggests(name: str, kind: Literal["id", "unit", "row", "time", "date", "birth"]) -> bool:
    words = name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)[.-](?=[^\W\d])", " ", name))
    return bool(re.fullmatch(_PATTERNS[kind], words))
