"""Notices in run.json, which has each warning as a sentence and, beside it, its code."""

import re

from uqbench.results.record import Scored, StoredNotice
from uqbench.system.notice import Notice

# Formats 1 and 2 stored sentences alone. These are all of theirs that go on to quote the data.
_EARLIER_FINDING = re.compile(
    r".*? (?:has values far from its others|TIFF files? was read)", re.DOTALL
)


def as_stored(notice: Notice) -> StoredNotice:
    finding = notice.finding if notice.quotes_data else None
    return StoredNotice(code=notice.code, finding=finding)


def stored_notices(record: Scored) -> list[Notice]:
    """Return a run's warnings as notices again, each with its code but without its fields."""
    stored = record.notices
    if stored is None:
        stored = [_of_earlier_format(sentence) for sentence in record.warnings]
    return list(map(_restored, record.warnings, stored))


def _of_earlier_format(sentence: str) -> StoredNotice:
    match = _EARLIER_FINDING.match(sentence)
    return StoredNotice(code="text", finding=match[0] if match else None)


def _restored(sentence: str, stored: StoredNotice) -> Notice:
    if stored.finding is None:
        return Notice(stored.code, "{text}", text=sentence)
    quotation = sentence.removeprefix(stored.finding)
    return Notice(
        stored.code, "{text}", quoting="{quotation}", text=stored.finding, quotation=quotation
    )
