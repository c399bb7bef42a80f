"""The rows of a labelled file that are no examples: empty ones, a closing total and remarks.

Only training leaves them out. A file to predict gets an answer for each row, whatever it holds.
"""

import re
from dataclasses import replace

import numpy as np

from uqbench.runtime.sheet import Sheet
from uqbench.runtime.spelling import DECIMAL_MARKS, is_number, parse_number
from uqbench.system.notice import Notice

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_MAX_FOOTERS = 10


def without_footers(sheet: Sheet) -> Sheet:
    """Take a sheet of texts down to its examples, and note the footers that it had."""
    is_empty = np.ones(len(sheet), bool)
    for column in sheet.columns:
        is_empty[is_empty] = [not text.strip() for text in column[is_empty]]
    if is_empty.any():
        sheet = sheet.take(~is_empty)
    end = len(sheet)
    while end > max(len(sheet) - _MAX_FOOTERS, 1) and _is_footer(sheet, end - 1):
        end -= 1
    if end == len(sheet):
        return sheet
    template = "Skipped as footers in {source}: row {rows:listed}."
    note = Notice("skipped_footers", template, source=sheet.source, rows=sheet.rows[end:].tolist())
    return replace(sheet.take(slice(end)), notes=[*sheet.notes, note])


def _is_footer(sheet: Sheet, row: int) -> bool:
    """Say whether a row is a remark, which stands alone, or a total, which adds up or has gaps.

    Either starts with a text that no other row has in that column.
    """
    first, *others = [column for column in sheet.columns if column[row].strip()]
    text = first[row]
    if is_number(text) or np.count_nonzero(first == text) > 1:
        return False
    if not others:
        return len(sheet.columns) > 2
    if not _TOTAL.fullmatch(text.strip()):
        return False
    has_gaps = len(others) < len(sheet.columns) - 1
    return has_gaps or any(_adds_up(other, row) for other in others)


def _adds_up(column: np.ndarray, row: int) -> bool:
    """Say whether a cell is about the sum of those above it, with either decimal mark."""
    for mark in DECIMAL_MARKS:
        if total := parse_number(column[row], mark):
            above = sum(parse_number(text, mark) or 0 for text in column[:row])
            if np.isclose(total, above, rtol=0.01, atol=0):
                return True
    return False
