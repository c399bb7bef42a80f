"""What a column's name says about it."""

import re

from uqbench.runtime.spelling import name_key

_UNITS = (
    "patient|pat|pt|subject|subj|participant|person|individual|user|customer|cust|client|member|"
    "student|household|donor|speaker|writer|author|session|case|animal|device|account"
)
_ID = re.compile(r"(.* )?(id|index)|column 1|unnamed: 0")
_UNIT = re.compile(rf"({_UNITS}) ?(id|no|nr|nbr|num|number|code|name|key|#)?|id|pid|uid|mrn")
_ROW = re.compile(r"row ?(name|number)?s?|no|nr|key|serial( number)?|record( number)?")
_TIME = re.compile(r"(.* )?(year|yr|month|week|day|hour|minute|second|time|period|age)s?( .*)?")
_DATE = re.compile(r"(.* )?(date|datetime|timestamp|time|day)( .*)?")
_BIRTH = re.compile(r"birth|\bborn\b|\bdob\b|\bbday\b|geburt|naissance|nacimiento|nasc")


def _words(name: str) -> str:
    return name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)[.-](?=[^\W\d])", " ", name))


def names_id(name: str) -> bool:
    return bool(_ID.fullmatch(_words(name)))


def names_unit(name: str) -> bool:
    """A person or the like, who may have several rows."""
    return bool(_UNIT.fullmatch(_words(name)))


def names_row(name: str) -> bool:
    return names_id(name) or bool(_ROW.fullmatch(_words(name)))


def names_time(name: str) -> bool:
    return bool(_TIME.fullmatch(_words(name)))


def names_date(name: str) -> bool:
    return bool(_DATE.fullmatch(_words(name)))


def names_birth(name: str) -> bool:
    return bool(_BIRTH.search(_words(name)))
