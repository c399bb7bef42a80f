"""`uqbench compare`, against a baseline's folder and against its results.csv alone."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.report.simulated import fail, simulate, store_results, store_runs
from uqbench.reporting.gate.verdict import seed_noise

OLD, NEW = Path("old"), Path("new")


@pytest.fixture(params=["folder", "table"])
def compare(cli, request):
    """Run the command on OLD and NEW, with OLD as a folder or as its results.csv."""

    def run(*arguments, status=0):
        baseline = OLD if request.param == "folder" else shutil.copy(OLD / "results.csv", "a.csv")
        return cli("compare", baseline, NEW, *arguments, status=status)

    return run


def failures(result):
    return [line for line in result.out.splitlines() if line.startswith("FAIL")]


def test_only_a_worse_method_is_named(compare):
    for method, skill in {"same": 0, "better": 1, "=worse": -0.5}.items():
        store_runs(OLD, method)
        store_runs(NEW, method, skill=skill)
    store_runs(NEW, "added")
    result = compare("--tolerance", "ece=1", status=1)
    assert [line.partition(" went")[0] for line in failures(result)] == [
        f"FAIL: =worse on toy: {metric}" for metric in ("accuracy", "nll", "auroc_far")
    ]
    assert "added on toy is new" in result.out
    compare("--tolerance", "0.5")


def test_a_loss_within_seed_noise_passes_with_no_tolerance(compare):
    store_runs(OLD, "ddu")
    store_runs(NEW, "ddu", skill=-0.01)
    compare("--tolerance", "0")


def test_one_seed_is_judged_by_the_tolerance(compare):
    store_runs(OLD, "ddu", seeds=[0])
    store_runs(NEW, "ddu", seeds=[0], skill=-0.01)
    assert "only the tolerance" in compare().out
    assert "nll" in failures(compare("--tolerance", "nll=0", status=1))[0]


def test_one_wrecked_seed_does_not_excuse_itself(compare):
    store_runs(OLD, "ddu")
    store_runs(NEW, "ddu", seeds=[0, 1])
    store_runs(NEW, "ddu", seeds=[2], skill=-2)
    assert "accuracy" in failures(compare(status=1))[0]


def test_changed_defaults_meet_their_old_self_among_other_rows(compare):
    for root, lr, skill in ((OLD, 0.1, 0), (NEW, 0.2, -0.5)):
        store_runs(root, "ddu", lr=lr, skill=skill)
        store_runs(root, "ddu", lr=lr + 1, skill=1, overrides=["method.jitter=1"])
    store_runs(NEW, "ddu", lr=0.1)  # left over from before the change
    result = compare(status=1)
    assert "other defaults" in result.out
    assert failures(result)
    assert not any("jitter" in line or "missing" in line for line in failures(result))


def test_the_only_row_of_a_method_is_compared_whatever_its_options(compare):
    store_runs(OLD, "ddu")
    store_runs(NEW, "ddu", lr=9, skill=-0.5, overrides=["trainer.lr=9"])
    assert "ddu on toy: accuracy" in failures(compare(status=1))[0]


def test_rows_with_parts_are_compared_apart_and_named_by_their_titles(compare):
    for root, skill in ((OLD, 0), (NEW, -0.5)):
        store_runs(root, "ddu")
        store_runs(root, "ddu", parts=["knn", "temperature"], skill=skill, lr=1 + skill)
    store_runs(OLD, "ddu", parts=["vim"])
    fail(*store_runs(NEW, "ddu", seeds=[0], parts=["gen"]))
    assert {line.partition(" on toy")[0] for line in failures(compare(status=1))} == {
        f"FAIL: ddu+{parts}" for parts in ("knn+temperature", "vim", "gen")
    }


def test_missing_failed_damaged_and_incomparable_runs_fail(compare):
    for method in ("gone", "short", "failing", "damaged", "moved", "blind"):
        store_runs(OLD, method, seeds=[0, 1])
    store_runs(NEW, "short", seeds=[0])
    fail(store_runs(NEW, "failing", seeds=[0, 1])[1])
    (store_runs(NEW, "damaged", seeds=[0, 1])[1].path / "run.json").write_text("")
    store_runs(NEW, "moved", seeds=[0, 1], data_seed=1)
    store_runs(NEW, "blind", seeds=[0, 1], ood="other")
    text_of_failures = "\n".join(failures(compare(status=1)))
    for text in (
        "gone on toy is missing",
        "short on toy is missing seed 1",
        "seed 1) failed: It diverged.",
        "run.json is damaged",
        "moved on toy was evaluated on other data",
        "blind on toy is missing auroc_far",
    ):
        assert text in text_of_failures


def test_mistakes_give_a_message(cli):
    store_runs(OLD, "ddu")
    NEW.mkdir()
    Path("cut.csv").write_text((OLD / "results.csv").read_text()[:-120])
    for arguments, text in (
        (["nowhere", OLD], "nowhere does not exist"),
        ([OLD, NEW], "no runs in new"),
        (["cut.csv", OLD], "cut.csv, line 4"),
        ([OLD, OLD, "--tolerance", "acc=1"], "accuracy"),
        ([OLD, OLD, "--tolerance", "nan"], "not valid"),
    ):
        assert text in cli("compare", *arguments, status=1).message


def test_seed_noise_is_passed_by_chance_once_in_forty():
    draws = np.random.default_rng(0).normal(size=(4000, 2, 3))
    passed = [after.mean() - before.mean() > seed_noise(before, 3) for before, after in draws]
    assert np.mean(passed) == pytest.approx(0.025, abs=0.007)


def test_few_baseline_seeds_are_said_to_weaken_the_gate(compare):
    store_runs(OLD, "ddu", seeds=[0])
    store_runs(NEW, "ddu", seeds=[0])
    store_runs(NEW, "ddu", seeds=[1, 2], skill=-0.3)
    assert "to that seed" in compare("--tolerance", "0").out
    store_runs(OLD, "ddu", seeds=[1], skill=-0.3)
    assert "large losses can pass" in compare().out


def test_shifted_sets_are_gated_as_the_test_set_is_and_coverage_if_named(compare):
    before = {"lac_coverage": 0.9, "lac_coverage_shifted_night": 0.8, "nll_shift": 1.0}
    after = {"lac_coverage": 0.85, "lac_coverage_shifted_night": 0.7, "nll_shift": 1.2}
    for root, figures in ((OLD, before), (NEW, after)):
        (result,) = simulate("ddu", seeds=[0])
        record = result.record.model_copy(update={"metrics": result.metrics | figures})
        store_results(root, [replace(result, record=record)])

    def worse(*tolerances):
        result = compare(*(f"--tolerance={tolerance}" for tolerance in tolerances), status=1)
        return [line.partition(" went")[0].split()[-1] for line in failures(result)]

    assert worse() == ["nll_shift"]
    assert worse("nll=0.3", "coverage=0.02") == ["lac_coverage", "lac_coverage_shifted_night"]
    assert worse("nll_shift=0.3", "lac_coverage=0.06") == ["lac_coverage_shifted_night"]
    compare("--tolerance=0.3", "--tolerance=lac_coverage_shifted_night=0.11")
