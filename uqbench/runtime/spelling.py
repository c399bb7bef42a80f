"""What a cell's text means, however it is spelled.

Texts are compared in one of four normal forms. `trimmed` drops what cannot be seen, `tidy` also
writes 12.0 as 12, and `caseless` and `folded` are those two without regard to case.
"""

import re
import unicodedata
from functools import lru_cache
from typing import Literal

DecimalMark = Literal[".", ","]
DECIMAL_MARKS: tuple[DecimalMark, DecimalMark] = (".", ",")
# As programs write them, and as spreadsheets do in several languages.
BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "no", "falsch", "faux", "falso"), 0.0),
}

_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1f\xad\u200b\u200e\u200f\u2060\ufeff]")
_INTEGER_WITH_ZEROS = re.compile(r"([+-]?\d+)[.,]0{1,2}")  # three zeros may be a thousand
_FULL_STOP_AFTER_WORD = re.compile(r"(?<=[^\W\d])\.$")
_CURRENCY = re.compile(r"\s*([$€£¥₹])\s*")
_EXACT_DIGITS = 15  # of a float
_TYPOGRAPHIC_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
_DATE = re.compile(
    r"""( \d{4} ([-/.]) \d\d? \2 \d\d?              # 2024-12-31
        | \d\d? ([-/.]) \d\d? \3 \d\d (\d\d)?       # 31.12.2024 or 12/31/24
        | \d\d? [- ] [a-z]{3,9} [- ] \d{2,4}        # 31 Dec 2024
        | [a-z]{3,9} [ ] \d\d?, [ ] \d{4}           # December 31, 2024
        ) ([ T] \d .*)?                             # and any time of day""",
    re.IGNORECASE | re.VERBOSE,
)
_UNIT_AFTER = re.compile(
    r"""(?P<digits> [+\-\u2212]? [\d.,'\s]* \d (?:[eE][+-]?\d+)? ) \s*
        (?P<unit> (?:[^\W\d]|°) (?:[^\W\d]|[/°·. ]){0,11} [23]? )      # mm, °C, km/h or m2""",
    re.VERBOSE,
)
_UNIT_BEFORE = re.compile(
    r"(?P<unit>USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|R\$|kr\.?)\s*(?P<digits>\S.*)"
)


def _number_pattern(decimal: DecimalMark, thousands: DecimalMark) -> re.Pattern[str]:
    plain = r"\d+"
    in_thousands = rf"[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+"  # 1,234,567
    in_lakhs = rf"[1-9]\d?([{thousands}]\d\d)+[{thousands}]\d{{3}}"  # 12,34,567
    digits = rf"({plain}|{in_thousands}|{in_lakhs})([{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?({digits})([eE][+-]?\d+)?")


_NUMBER_BY_MARK = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


@lru_cache(maxsize=2**12)  # a service meets the same names and categories in every row
def trimmed(text: str) -> str:
    """Return the text with composed accents, and without stray spaces or invisible characters."""
    return _visible(unicodedata.normalize("NFC", text))


@lru_cache(maxsize=2**12)
def tidy(text: str) -> str:
    """Return the trimmed text, with 12.0 as 12."""
    text = trimmed(text)
    integer = _INTEGER_WITH_ZEROS.fullmatch(text)
    return integer[1] if integer else text


@lru_cache(maxsize=2**12)
def caseless(text: str) -> str:
    """Return one text for spellings that differ in case, width or a full stop after a word."""
    return _FULL_STOP_AFTER_WORD.sub("", unicodedata.normalize("NFKC", trimmed(text)).casefold())


@lru_cache(maxsize=2**12)
def folded(text: str) -> str:
    """Return the caseless text, with 12.0 as 12."""
    return caseless(tidy(text))


@lru_cache(maxsize=2**16)  # the search for the header asks again and again
def name_key(name: str) -> str:
    """Return one key for the spellings of a column's name, such as bill_length and Bill Length."""
    return re.sub(r"[\s_]+", " ", folded(name))


def numeric_value(text: str) -> float | None:
    """Return the number that a category stands for, if any.

    It is the same for True and 1, and for 01067 and 1067, which saving a table can swap.
    """
    key = folded(text)
    if len(key) > _EXACT_DIGITS:
        return None
    if key in BOOLEAN_WORDS:
        return BOOLEAN_WORDS[key]
    value = parse_number(key, ".")
    return parse_number(key, ",") if value is None else value


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def is_number(text: str) -> bool:
    """Say whether a text is a number with either decimal mark."""
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def parse_number(text: str, mark: DecimalMark) -> float | None:
    """Return the number that a text means with this decimal mark, or None.

    It may have thousands separators, a currency sign or a % sign. Both (12) and 12- mean -12.
    """
    thousands = "," if mark == "." else "."
    if thousands not in text and "_" not in text:  # Python would read 2024_01 as 202401
        try:
            return float(text.replace(mark, "."))
        except ValueError:
            pass
    text = _visible(unicodedata.normalize("NFKC", text))
    text = _CURRENCY.sub("", text).translate(_TYPOGRAPHIC_SIGNS)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1].rstrip()}"
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER_BY_MARK[mark].fullmatch(digits):
        return None
    value = float(re.sub(f"[{thousands} ']", "", digits).replace(mark, "."))
    return value if digits == text else value / 100


def is_percentage(text: str) -> bool:
    return "%" in text or "\uff05" in text


def currency_sign(text: str) -> str:
    """Return the first currency sign in a text, or an empty text."""
    match = _CURRENCY.search(unicodedata.normalize("NFKC", text))
    return match[1] if match else ""


def split_unit(text: str) -> tuple[str, str] | None:
    """Split a text such as `40.6 mm` or `USD 12` into its digits and its unit, or return None."""
    text = _visible(text)
    match = _UNIT_BEFORE.fullmatch(text) or _UNIT_AFTER.fullmatch(text)
    if not match or not is_number(match["digits"]):
        return None
    unit = match["unit"]
    if len(unit) >= 3:  # in shorter units, case tells milli from mega
        unit = re.sub(r"(?<=\w{3})s$", "", unit.casefold())  # without a plural
    return match["digits"], unit


def _visible(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", text).split())
