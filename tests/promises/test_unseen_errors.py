"""Rows without an error are no proof that new rows will have none."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import uqbench
from tests.data.samples import saved
from uqbench.posthoc.temperature import TemperaturePrior, fit_temperature
from uqbench.reporting.statistics import Estimate, widen_for_unseen_errors


def nearly_apart(count, seed):
    """Return two classes, of which about one row in 300 lies on the wrong side."""
    random = np.random.default_rng(seed)
    classes = random.integers(2, size=count)
    inputs = random.normal(size=(count, 2)) + np.outer(classes, [4.4, 3.2])
    return pd.DataFrame(inputs.round(3), columns=["a", "b"]).assign(y=classes)


def test_the_verdict_on_rows_without_an_error_allows_for_the_real_nll(cli):
    table = nearly_apart(400, 0)
    table = table[(abs(4.4 * table.a + 3.2 * table.b - 14.8) > 3)][:200]
    data = "dataset=table", f"dataset.path={saved(Path('t.csv'), table)}", "dataset.label=y"
    cli("choose", *data, "method=logistic,discriminant", "figures=false", "workers=1")
    choice = json.loads(Path("outputs/chosen/choice.json").read_text())
    new = nearly_apart(5000, 1)
    assert choice["test"]["accuracy"] == 1
    real = -uqbench.load("outputs/chosen").predict(new).log_probs[new.index, new.y].mean()
    high = float(re.search(r"NLL \S+ \(\S+ to (\S+)\)", choice["reasons"][0])[1])
    assert choice["test"]["nll"] < real < high
    assert any(reason.startswith("With 0 errors") for reason in choice["reasons"])


@pytest.mark.parametrize("count", [50, 400])
def test_without_errors_a_temperature_stops_where_the_unseen_ones_are_expected(count):
    logits, labels = torch.tensor([[4.0, 0.0]]).repeat(count, 1), torch.zeros(count).long()
    temperature = fit_temperature(
        logits, labels, TemperaturePrior(np.inf, np.inf, pseudo_examples=0.3)
    )
    wrong = (logits / temperature).softmax(1)[0, 1]
    assert wrong == pytest.approx(0.15 / (count + 0.3), rel=0.02)


def test_a_bag_is_not_surer_than_its_rows_can_show(evaluated):
    table = nearly_apart(200, 0).eval("a = a + 20 * y")
    options = ("method=bag", "method.base=logistic", "dataset.numeric=[a]", "dataset.test=0")
    assert evaluated(*options, data=table, label="y").metrics["nll"] > 0.2 / len(table)


def test_an_interval_that_errors_have_widened_stays_as_it_is():
    noisy, clean = Estimate(0.3, (0.25, 0.36)), Estimate(0.006, (0.003, 0.012))
    assert widen_for_unseen_errors(noisy, 344) == noisy
    assert widen_for_unseen_errors(clean, 344).interval == pytest.approx((0.003, 0.0626), 1e-3)
