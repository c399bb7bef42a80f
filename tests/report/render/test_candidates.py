"""The page of a choice shows the candidates that it was made among."""

import html
import re
import shutil

import pytest

from tests.report.simulated import store_runs
from tests.support import ROOT
from uqbench.reporting.render.folder import write_report
from uqbench.results.choice import Candidate, ChoiceRecord, read_choice, store_choice
from uqbench.results.store import Store


def candidates_on_page(store):
    """Return the rows of the table, with its header, and the line under it."""
    page = write_report(store).page.read_text("utf-8")
    table, _, rest = page.partition("<h3>The candidates</h3>")[2].partition("</table>")
    table = re.sub("</?button>", "", table)
    rows = [re.findall(r"<t[hd][ >].*?([^<>]*)</t[hd]>", row) for row in table.split("<tr>")[1:]]
    explanation = rest.partition("</dl>")[0]
    return [list(map(html.unescape, row)) for row in rows], explanation


def test_a_choice_shows_candidates_that_are_not_stored_as_runs(tmp_path):
    (run,) = store_runs(tmp_path, "blend", [0])
    figures = {"interval": (0.2, 0.3), "seconds": 12.5, "figures": {"accuracy": 0.9, "nll": 0.25}}
    record = ChoiceRecord(
        method="blend",
        label="blend",
        goal="probabilities",
        metric="nll",
        is_settled=True,
        reasons=["Use the blend."],
        tuned={},
        candidates=[
            Candidate(label="blend", value=0.25, standing="best", about="Trees.", **figures),
            Candidate(label="<b>", value=0.5, standing="behind", about="Trees."),
        ],
        test=run.record().metrics,
        run="runs/blend",
    )
    store_choice(Store(tmp_path), run, record)
    rows, explanation = candidates_on_page(Store(tmp_path))
    assert rows == [
        ["Candidate", "NLL", "Standing", "Accuracy", "Seconds to fit"],
        ["blend (chosen)", "0.2500 (0.2000 to 0.3000)", "best", "0.9000", "12.5"],
        ["<b>", "0.5000", "behind", "n/a", "n/a"],
    ]
    assert all(part in explanation for part in ("lower is better", "95% interval", "“behind”"))
    assert "<dt>blend, &lt;b&gt;</dt><dd>Trees. They differ" in explanation


@pytest.mark.parametrize("release", ["format_1_extended", "format_2"])
def test_an_earlier_choice_shows_the_candidates_that_it_recorded(tmp_path, release):
    store = Store(shutil.copytree(ROOT / "tests/release" / release / "choice", tmp_path / "choice"))
    (header, *rows), explanation = candidates_on_page(store)
    assert header == ["Candidate", "NLL", "Standing"]
    assert [[label.removesuffix(" (chosen)"), *rest] for label, *rest in rows] == [
        [candidate.label, f"{candidate.value:.4f}", candidate.standing]
        for candidate in read_choice(store).candidates
    ]
    assert "interval" not in explanation
