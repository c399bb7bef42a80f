"""A user's own metrics, from their values and intervals to the tables and `compare`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import uqbench
from tests.data.samples import birds, houses, saved
from tests.report.simulated import simulate
from tests.support import QUICK, runs
from uqbench.reporting.board import leaderboard
from uqbench.results.custom_metrics import with_custom_metrics

pytestmark = pytest.mark.usefixtures("no_figure_files")


class Hits(uqbench.Metric):
    larger_is_better = True
    bounds = (0, 1)

    def compute(self, outputs):
        return outputs.correct


class HitRate(Hits):
    def compute(self, outputs):
        return outputs.correct.mean()


class Separation(Hits):
    needs_ood = True

    def compute(self, outputs):
        return roc_auc_score(outputs.labels < 0, outputs.scores["ood_score"])


def cells(metric, results):
    """Return the cells of a leaderboard that has this metric too, by column and row."""
    (board,) = leaderboard(with_custom_metrics(result, [metric]) for result in results)
    return {
        column.name: {entry.label: cell for entry, cell in by_row.items()}
        for column, by_row in board.cells.items()
    }


def width(figure):
    return np.ptp(figure.interval)


@pytest.fixture(scope="module")
def results():
    return simulate("softmax") + simulate("strong", skill=0.4)


def test_a_value_for_each_example_gets_the_very_statistics_of_a_built_in(results):
    columns = cells(Hits(name="hits"), results)
    for label, cell in columns["hits"].items():
        built_in = columns["accuracy"][label]
        assert (cell.estimate, cell.difference) == (built_in.estimate, built_in.difference)


@pytest.mark.parametrize(
    ("metric", "column", "built_in"),
    [(HitRate(name="m"), "m", "accuracy"), (Separation(name="m"), "m_ood_far", "auroc_far")],
)
def test_one_number_gets_about_the_intervals_of_the_exact_terms(results, metric, column, built_in):
    columns = cells(metric, results)
    ours, exact = columns[column]["strong"], columns[built_in]["strong"]
    assert ours.estimate.mean == pytest.approx(exact.estimate.mean)
    assert width(ours.estimate) == pytest.approx(width(exact.estimate), rel=0.2)
    assert width(ours.difference) == pytest.approx(width(exact.difference), rel=0.25)
    assert ours.verdict == exact.verdict == "better"


def test_the_jackknife_keeps_a_group_whole(results):
    def in_groups(result):
        test = result.predictions["test"]
        groups = np.argsort(np.argsort(test.correct, kind="stable")) // 10  # each is much alike
        return replace(
            result, predictions=result.predictions | {"test": replace(test, groups=groups)}
        )

    grouped = cells(HitRate(name="m"), map(in_groups, results))
    ours, exact = (width(grouped[name]["softmax"].estimate) for name in ("m", "accuracy"))
    assert ours == pytest.approx(exact, rel=0.05)
    assert ours > 2 * width(cells(HitRate(name="m"), results)["m"]["softmax"].estimate)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("m", lambda outputs: outputs.probs, r"shape is \(400, 2\)"),
        ("m", lambda outputs: {"a": 1}, "not a dict"),
        ("m", lambda outputs: None, "must be finite"),
        ("m", lambda outputs: 1.5, "within its bounds"),
        ("nll", lambda outputs: 0.5, "belongs to another column"),
        ("a b", lambda outputs: 0.5, "cannot name a metric"),
    ],
)
def test_a_faulty_metric_is_named(results, name, value, cause):
    faulty = type("Faulty", (Hits,), {"compute": lambda self, outputs: value(outputs)})
    with pytest.raises(uqbench.UserError, match=cause):
        with_custom_metrics(results[0], [faulty(name=name)])


def test_a_metric_cannot_change_the_predictions(results):
    class Vandal(Hits):
        def compute(self, outputs):
            outputs.log_probs[:] = outputs.scores["entropy"][:] = 0
            return 1

    test = with_custom_metrics(results[0], [Vandal(name="m")]).predictions["test"]
    assert test.log_probs.any()
    assert test.scores["entropy"].any()


def test_classes_and_instances_join_a_run_from_python(cli):
    @dataclass(frozen=True, kw_only=True)
    class Miss(uqbench.Metric):
        bounds = (0, np.inf)
        power: float = 1

        def compute(self, outputs):
            return abs(outputs.labels - outputs.mean) ** self.power

    metrics = [Miss, Miss(name="squared", power=2)]
    words = ("method=gaussian", "seed=0,1", "figures=false", "workers=1", *QUICK)
    results = uqbench.run(*words, data=houses(200), target="price", metrics=metrics)
    np.testing.assert_allclose(results.table.miss, results.table.mae, rtol=1e-5)
    np.testing.assert_allclose(results.table.squared, results.table.rmse**2, rtol=1e-5)
    (row,) = results.leaderboard().itertuples()
    assert (row.miss_low, row.miss_high) == pytest.approx((row.mae_low, row.mae_high), rel=1e-5)


SOURCE = '''
import uqbench

class Sure(uqbench.Metric):
    """The mean <b>confidence."""

    larger_is_better = True

    def compute(self, outputs):
        return outputs.confidence
'''


def test_from_the_command_line_it_reaches_every_table_and_the_gate(cli):
    Path("mine/metric").mkdir(parents=True)
    Path("mine/sure.py").write_text(SOURCE)
    for name in ("sure", "again"):
        Path(f"mine/metric/{name}.yaml").write_text(f"{{_target_: sure.Sure, name: {name}}}")
    data = ("dataset=table", f"dataset.path={saved(Path('a.csv'), birds(200))}")
    data += (f"+dataset.shifted.b={saved(Path('b.csv'), birds(60))}", "dataset.label=kind")
    words = ("--config-dir", "mine", "-m", "method=logistic", "seed=0,1,2", "workers=1", *data)
    words += ("figures=false",)
    cli(*words)
    assert "metric.again, metric.sure changed" in cli(*words, "metric=sure,again").out
    assert len(runs()) == 3
    table = pd.read_csv("outputs/results.csv")
    assert table.sure[0] == pytest.approx(runs()[0].predictions("test").confidence.mean())
    assert table.again_shifted_b[0] == pytest.approx(
        runs()[0].predictions("shifted_b").confidence.mean()
    )
    table.to_csv("baseline.csv", index=False)

    Path("mine").rename("away")  # neither a report nor a model needs its code
    assert "sure" in cli("report").out
    assert r"sure b $\uparrow$" in Path("outputs/report/table.tex").read_text()
    assert "The mean &lt;b&gt;confidence." in Path("outputs/report/index.html").read_text("utf-8")
    uqbench.load(runs()[0].path, "metrics.alpha=0.2")
    assert "--trust-code" in cli("--config-path", runs()[0].path, status=1).message
    Path("away").rename("mine")

    for factor, status in ((2, 0), (0.5, 1)):
        Path("mine/sure.py").write_text(SOURCE.replace("return", f"return {factor} *"))
        cli(*words, "metric=[sure,again]")
        said = cli("compare", "baseline.csv", "outputs/results.csv", status=status)
    assert "sure_shifted_b went from" in said.out + said.err
    tolerances = ("--tolerance", "sure=1", "--tolerance", "again=1")
    cli("compare", "baseline.csv", "outputs", *tolerances)
    assert "Did you mean sure" in cli(*words, "metric=suree", status=1).message
