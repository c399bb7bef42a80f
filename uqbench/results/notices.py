"""Notices in run.json, which has each warning as a text and says which of them quote the data."""

import re
from collections.abc import Iterable

from uqbench.results.record import Scored
from uqbench.system.notice import Notice

# Formats 1 and 2 did not say. These are all their warnings that quote, up to where they start to.
_EARLIER_FINDING = re.compile(
    r".*? (?:has values far from its others|TIFF files? was read)", re.DOTALL
)


def findings_of(warnings: Iterable[str]) -> dict[str, str]:
    """Return what run.json stores as `findings`: the finding of each notice, by its whole text."""
    return {str(warning): warning.finding for warning in warnings if isinstance(warning, Notice)}


def stored_warnings(record: Scored) -> list[str]:
    """Return a run's warnings, of which those that quote the data are notices again."""
    findings = record.findings
    if findings is None:
        matches = filter(None, map(_EARLIER_FINDING.match, record.warnings))
        findings = {match.string: match[0] for match in matches}
    return [
        Notice(findings[text], quoting=text.removeprefix(findings[text]))
        if text in findings
        else text
        for text in record.warnings
    ]
