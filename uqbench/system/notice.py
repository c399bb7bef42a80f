"""A warning that knows which part of it quotes the user's data."""

from typing import Self


class Notice(str):
    """A warning that goes on to quote cells or to name examples.

    It is the whole text wherever a string is expected, as in the terminal and in run.json. A report
    that may be shared shows only `finding`, which may name columns and classes and give counts. A
    warning that quotes nothing is a plain string.

    >>> Notice("Column age has far values", quoting=": 999, in row 7.").finding
    'Column age has far values'
    """

    finding: str

    def __new__(cls, finding: str, quoting: str = "") -> Self:
        notice = super().__new__(cls, finding + quoting)
        notice.finding = finding
        return notice
