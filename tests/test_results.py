"""The script behind `make results`: what it runs, and what it compares with what."""

from dataclasses import replace

import pytest

from scripts import headline, results, suite_runs
from scripts.suite_runs import KEPT, SUITES, missing
from uqbench.config.suites import read_suite
from uqbench.reporting.metrics import Margins
from uqbench.reporting.overall import overall_rankings
from uqbench.reporting.split_metrics import SplitMetrics
from uqbench.results.labels import Label


def test_the_suites_have_fifty_data_sets_with_names_of_their_own():
    names = [suite_runs.dataset_name(entry) for s in SUITES for entry in read_suite(s, None)]
    assert len(set(names)) == len(names) >= 50


def test_each_row_is_kept_at_once_and_never_run_again(real_data, tmp_path):
    if not (real_data / "published/sonar.arff").exists():
        pytest.skip("set UQBENCH_DATA to a folder that holds published/")
    kept = replace(KEPT, file=tmp_path / "results.csv")
    quick = ("method=softmax", "trainer.max_steps=2", f"data_dir={real_data}")
    rows = {"plain": quick, "refused": (*quick, "backbone=cnn"), "all": (*quick, "dataset.cal=0")}
    first, second, *_ = missing({"tables": rows}, 1, kept)
    (failure,) = suite_runs.run_all([first], kept, tmp_path, workers=1)
    assert failure.startswith("refused on split 0 of sonar: ")

    on_all_rows, plain = kept.read()
    assert (plain["label"], plain["dataset"]) == ("plain", "sonar")
    (committed,) = {r["examples"] for r in KEPT.read() if r["dataset"] + r["split"] == "sonar0"}
    assert plain["examples"] == on_all_rows["examples"] == committed
    again, then, *_ = missing({"tables": rows}, 1, kept)
    assert (list(again.rows), then) == (["refused"], second)


def measured(dataset, label, nll, split="0"):
    return SplitMetrics(dataset, split, 100, Label((label,)), {"accuracy": 0.9, "nll": nll})


def test_choose_is_compared_with_the_plain_network_of_the_same_rows():
    nlls = {"softmax": 1.0, "softmax_all_rows": 0.8, "choose": 0.6, "ddu": 0.9}
    figures = [measured(name, *row) for name in "ab" for row in nlls.items()]
    (ranking,) = overall_rankings(figures, Margins())
    means = {label: gain.mean for label, gain in headline.fair_gains(ranking).items()}
    assert means == pytest.approx({"choose": 25, "ddu": 10})

    (ranking,) = overall_rankings([f for f in figures if "all_rows" not in f.label], Margins())
    assert list(headline.fair_gains(ranking)) == ["ddu"]


def test_a_row_that_lacks_a_split_is_not_compared_on_that_data_set():
    whole = [measured("a", "softmax", 1, split) for split in "01"] + [measured("b", "ddu", 1)]
    assert results.comparable([*whole, measured("a", "ddu", 1)]) == whole


def on_cifar(label, seed, nll, near):
    figures = {"accuracy": 0.9, "nll": nll, "auroc_near": near, "auroc_mnist": near}
    return {"label": label, "seed": seed} | {name: str(value) for name, value in figures.items()}


def test_cifar_is_compared_seed_by_seed_and_only_from_scratch():
    kept = [
        *(on_cifar("softmax", "0", 0.4, 0.80), on_cifar("softmax", "1", 0.1, 0.90)),
        *(on_cifar("ddu", "0", 0.8, 0.82), on_cifar("ddu", "1", 0.2, 0.92)),
        *(on_cifar("frozen DINOv2", seed, 0.01, 0.99) for seed in "01"),
    ]
    assert headline.cifar_rankings(kept[:1]) == []
    kind = headline.Kind.from_rankings("CIFAR", headline.cifar_rankings(kept))
    assert list(kind.nll) == ["ddu"]
    assert "| CIFAR | the plain network | `ddu` +2.0 (+2.0 to +2.0) |" in headline.winners([kind])

    kept.append(on_cifar("ensemble", "0", 0.1, 0.5))
    kind = headline.Kind.from_rankings("CIFAR", headline.cifar_rankings(kept))
    assert kind.nll["ensemble"].mean == pytest.approx(50)  # of the members' geometric mean, 0.2
