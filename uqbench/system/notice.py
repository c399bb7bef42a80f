"""What the user should know about their data or their model, kept as data until it is shown."""

from dataclasses import dataclass
from string import Formatter
from typing import Any

from uqbench.system.wording import counted, in_words, listed


@dataclass(frozen=True, init=False)
class Notice:
    """A warning or a note: a code that programs go by, its fields, and templates for people.

    `template` may name columns and classes and give counts. Whatever quotes cells or names examples
    goes in `quoting`, which follows it in the terminal and in run.json, and is left out of a report
    that may be shared. A user's text goes in a field, never in a template. Besides Python's own
    formats, a field takes `listed`, `in words` and `counted NOUN`.

    >>> notice = Notice(
    ...     "far_values", "Column {column} has {count:counted far value}",
    ...     quoting=": {values:listed}.", column="age", count=2, values=[998, 999],
    ... )
    >>> str(notice)
    'Column age has 2 far values: 998, 999.'
    >>> notice.code, notice.fields["column"], notice.finding
    ('far_values', 'age', 'Column age has 2 far values')
    """

    code: str
    template: str
    quoting: str
    fields: dict[str, Any]

    def __init__(self, code: str, template: str, /, *, quoting: str = "", **fields: object) -> None:
        vars(self).update(code=code, template=template, quoting=quoting, fields=fields)

    @classmethod
    def of(cls, message: "Notice | str") -> "Notice":
        """Return a notice as it is, and a plain text, such as a plug-in's, with the code `text`."""
        return message if isinstance(message, Notice) else cls("text", "{text}", text=message)

    @property
    def quotes_data(self) -> bool:
        return bool(self.quoting)

    @property
    def finding(self) -> str:
        """The start of the sentence, which quotes no data."""
        return _Phrases().vformat(self.template, (), self.fields)

    def __str__(self) -> str:
        return self.finding + _Phrases().vformat(self.quoting, (), self.fields)

    def __eq__(self, other: object) -> bool:
        """Notices that say the same are equal, though one may have been stored without fields."""
        return isinstance(other, Notice) and (self.code, str(self)) == (other.code, str(other))

    def __hash__(self) -> int:
        return hash((self.code, str(self)))


class _Phrases(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "listed":
            return listed(value)
        if format_spec == "in words":
            return in_words(value, most=len(value))
        if format_spec.startswith("counted "):
            return counted(value, format_spec.removeprefix("counted "))
        return format(value, format_spec)
