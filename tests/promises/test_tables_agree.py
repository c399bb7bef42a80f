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
    record = (run := only_run()).record()
    by_score = {r.score: r.value for r in run.metrics() if r.metric == "spearman_with_truth"}
    wanted = by_score[record.error_score]
    assert abs(by_score[record.ood_score] - wanted) > 0.01
    assert pd.read_csv("outputs/results.csv").spearman_with_truth[0] == pytest.approx(wanted)
    table = Path("outputs/report/table.tex").read_text().replace("$-$", "-")
    shown = [float(number) for number in re.findall(r"-?\d\.\d{3,}", table)]
    assert pytest.approx(wanted, abs=1e-3) in shown
