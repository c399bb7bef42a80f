"""Whatever has happened to a file of a stored run, the report names the run and goes on."""

import numpy as np
import pytest

from tests.report.simulated import store_runs
from uqbench.reporting.board import build_boards
from uqbench.reporting.runs import read_runs
from uqbench.results.privacy import shows_examples
from uqbench.results.survey import survey

FILES = ("run.json", "config.yaml", "metrics.csv", "examples.npz", "predictions/test.npz")


def damaged_copies(content, random):
    """Yield the content emptied, cut short, replaced, and with single bytes changed."""
    yield from (b"", content[: len(content) // 2], b"[1]", b"\xff\x00{")
    # An archive has the headers of its parts at both ends.
    for index in random.integers(-min(len(content), 300), min(len(content), 200), 12):
        changed = bytearray(content)
        changed[index] = random.integers(256)
        yield bytes(changed)


@pytest.mark.filterwarnings("ignore")  # NumPy's, on a header that has become another valid one
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_raises_nothing_that_a_survey_lets_through(tmp_path, name):
    (folder,) = store_runs(tmp_path, "softmax", [0])
    file = folder.path / name

    def read_what_a_report_reads(folder, _):
        boards = build_boards(read_runs([folder]).runs)
        return boards[0], shows_examples(folder.config()), folder.metrics(), folder.examples()

    named = 0
    for content in damaged_copies(file.read_bytes(), np.random.default_rng(0)):
        file.write_bytes(content)
        result = survey([folder], read_what_a_report_reads)
        assert len(result.runs) + len(result.damaged) == 1
        named += len(result.damaged)
    assert named
