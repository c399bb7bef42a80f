"""The warnings of several runs are said once, unless they are about different things."""

from uqbench.reporting.warnings import merged_warnings
from uqbench.results.notices import as_stored
from uqbench.results.record import Finished
from uqbench.system.notice import Notice


def far(column, count, code="far_values"):
    return Notice(code, "Column {column} has {count} far values.", column=column, count=count)


def run(label, *notices, has_codes=True):
    stored = list(map(as_stored, notices)) if has_codes else None
    return label, Finished.model_construct(seed=0, warnings=list(map(str, notices)), notices=stored)


def test_a_warning_that_differs_only_in_its_figures_is_said_once():
    for has_codes in (True, False):
        runs = [run(name, far("age", count), has_codes=has_codes) for name, count in ("a2", "b3")]
        (merged,) = merged_warnings(runs)
        assert merged.labels == ["a", "b"]
        assert merged.text.endswith("(The figures are those of a at seed 0.)")
        assert [row[-1] for row in merged.table.rows] == ["2", "3"]


def test_warnings_of_other_codes_or_other_columns_stay_apart():
    runs = [run("a", far("age", 2), far("dose", 2)), run("b", far("age", 2, code="other"))]
    assert [merged.labels for merged in merged_warnings(runs)] == [["a"], ["a"], ["b"]]
