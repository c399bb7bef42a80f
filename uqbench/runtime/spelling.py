"""What a cell's text means, however it is spelled."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal

Mark = Literal[".", ","]  # the decimal mark
MARKS: tuple[Mark, Mark] = (".", ",")

_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1f\xad\u200b\u200e\u200f\u2060\ufeff]")
_WHOLE = re.compile(r"([+-]?\d+)[.,]0{1,2}")  # three zeros may be a thousand
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_CURRENCY = re.compile(r"\s*([$€£¥₹])\s*")
# As programs write them, and as spreadsheets do in several languages.
TRUTHS = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero"), 1.0)
TRUTHS |= dict.fromkeys(("false", "no", "falsch", "faux", "falso"), 0.0)
_EXACT_DIGITS = 15  # of a float
_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}"
    r"|[a-z]{3,9} \d\d?, \d{4})([ T]\d.*)?",
    re.IGNORECASE,
)
_UNIT_AFTER = re.compile(
    r"([+\-\u2212]?[\d.,'\s]*\d(?:[eE][+-]?\d+)?)\s*((?:[^\W\d]|°)(?:[^\W\d]|[/°·. ]){0,11}[23]?)"
)
_UNIT_BEFORE = re.compile(r"(USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|R\$|kr\.?)\s*(\S.*)")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}})"
        rf"([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, other in (MARKS, MARKS[::-1])
}


@lru_cache(maxsize=2**12)  # a service meets the same names and categories in every row
def trimmed(text: str) -> str:
    """Return the text with composed accents, and without stray spaces or invisible characters."""
    return _visible(unicodedata.normalize("NFC", text))


@lru_cache(maxsize=2**12)
def tidy(text: str) -> str:
    """Return the trimmed text, with 12.0 as 12."""
    text = trimmed(text)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


@lru_cache(maxsize=2**12)
def caseless(text: str) -> str:
    """Return one text for spellings that differ in case, width or a full stop after a word."""
    return _FULL_STOP.sub("", unicodedata.normalize("NFKC", trimmed(text)).casefold())


@lru_cache(maxsize=2**12)
def folded(text: str) -> str:
    """Return the caseless text, with 12.0 as 12."""
    return caseless(tidy(text))


def value_of(text: str) -> float | None:
    """The same for True and 1, and for 01067 and 1067, which saving a table can swap."""
    if len(key := folded(text)) > _EXACT_DIGITS:
        return None
    values = (TRUTHS.get(key), *(number(key, mark) for mark in MARKS))
    return next((value for value in values if value is not None), None)


@lru_cache(maxsize=2**16)  # the search for the header asks again and again
def name_key(name: str) -> str:
    """The same for `bill_length` and `Bill Length`."""
    return re.sub(r"[\s_]+", " ", folded(name))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def is_number(text: str) -> bool:
    return any(number(text, mark) is not None for mark in MARKS)


def number(text: str, mark: Mark) -> float | None:
    """Reads thousands separators, currency signs, percentages, and (12) and 12- as -12."""
    other = "," if mark == "." else "."
    if other not in text and "_" not in text:
        try:
            return float(text.replace(mark, "."))
        except ValueError:
            pass
    text = _CURRENCY.sub("", _visible(unicodedata.normalize("NFKC", text))).translate(_SIGNS)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1].rstrip()}"
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER[mark].fullmatch(digits):
        return None
    value = float(re.sub(f"[{other} ']", "", digits).replace(mark, "."))
    return value if digits == text else value / 100


def is_percentage(text: str) -> bool:
    return "%" in text or "\uff05" in text


def currency_sign(text: str) -> str:
    return found[1] if (found := _CURRENCY.search(unicodedata.normalize("NFKC", text))) else ""


def quantity(text: str) -> tuple[str, str] | None:
    """The digits and the unit of `40.6 mm` or `USD 12`. A unit that is a word has no plural."""
    text = _visible(text)
    if found := _UNIT_BEFORE.fullmatch(text):
        unit, digits = found.groups()
    elif found := _UNIT_AFTER.fullmatch(text):
        digits, unit = found.groups()
    if not (found and is_number(digits)):
        return None
    # In short units, case tells milli from mega.
    return digits, unit if len(unit) < 3 else re.sub(r"(?<=\w{3})s$", "", unit.casefold())


def _visible(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", text).split())
