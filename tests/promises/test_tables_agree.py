"""A metric that several scores have is shown for the same score in every table."""

import re
from pathlib import Path

import pandas as pd
import pytest

from tests.support import QUICK, only_run


@pytest.mark.parametrize("dataset", ["noisy_moons", "sine"])
def test_spearman_with_truth_is_that_of_the_error_score_everywhere(cli, dataset):
    cli(f"dataset={dataset}", "method=ddu", *QUICK)
    cli("report", "outputs", "--columns", "spearman_with_truth")
    run = only_run()
    record = run.record()
    by_score = {
        row.score: row.value for row in run.metrics() if row.metric == "spearman_with_truth"
    }
    expected = by_score[record.error_score]
    assert abs(by_score[record.ood_score] - expected) > 0.01
    assert pd.read_csv("outputs/results.csv").spearman_with_truth[0] == pytest.approx(expected)
    table = Path("outputs/report/table.tex").read_text().replace("$-$", "-")
    shown = [float(number) for number in re.findall(r"-?\d\.\d{3,}", table)]
    assert pytest.approx(expected, abs=1e-3) in shown
