"""Leaderboards of results in memory: their rows, labels, standings and decisions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from tests.data.samples import birds, houses, saved
from tests.report.simulated import simulate, store_results
from tests.support import QUICK
from uqbench.reporting.board import build_boards, leaderboard
from uqbench.reporting.decisions import Decision
from uqbench.reporting.labels import shortened
from uqbench.reporting.metrics import AURC, NLL, Margins
from uqbench.reporting.overall import rank_boards
from uqbench.reporting.render.tables import as_markdown, as_values
from uqbench.reporting.render.terminal import show_boards
from uqbench.reporting.runs import measure_result, read_runs
from uqbench.results.labels import Label, Setting
from uqbench.system.errors import UserError


def table(boards):
    """Return leaderboard.csv, by label."""
    header, rows = as_values(boards)
    return pd.DataFrame(rows, columns=header).set_index("label")


def labels(results):
    (board,) = leaderboard(results)
    return {entry.label for entry in board.entries}


@pytest.fixture(scope="module")
def shifted(evaluated, tmp_path_factory):
    """Two methods at two seeds, with corrupted copies, a further test set, costs and deferral."""
    folder = tmp_path_factory.mktemp("tables")
    overrides = (
        "dataset=table",
        f"dataset.path={saved(folder / 'a.csv', birds(300))}",
        f"+dataset.shifted.b={saved(folder / 'b.csv', birds(90))}",
        "dataset.label=kind",
        "shift=true",
        "metrics.max_error=0.3",
        "metrics.costs.review=0.2",
    )
    return [
        evaluated(f"method={method}", f"seed={seed}", *overrides, *QUICK)
        for method in ("softmax", "logistic")
        for seed in (0, 1)
    ]


def test_results_in_memory_rank_exactly_as_their_folders(shifted, evaluated, tmp_path):
    regression = [
        evaluated("method=gaussian", f"seed={seed}", *QUICK, data=houses(200), target="price")
        for seed in (0, 1)
    ]
    results = [replace(result, model=None) for result in (*shifted, *regression)]
    stored = read_runs(store_results(tmp_path, results))
    assert not stored.problems
    assert as_values(leaderboard(results)) == as_values(build_boards(stored.runs))
    assert {"cost", "kept_share", "nll_shift", "interval_score"} <= set(table(leaderboard(results)))


def test_shift_further_test_sets_and_conformal_sets_are_ranked(shifted):
    board = table(leaderboard(shifted))
    rows = pd.DataFrame(row for result in shifted[:2] for row in result.metric_rows)
    for column, split, metric in (
        ("nll_shift", "shift_", "nll"),
        ("ece_shifted_b", "shifted_b", "ece"),
        ("lac_set_size", "test", "lac_set_size"),
    ):
        matching = rows[rows.split.str.startswith(split) & (rows.metric == metric)]
        assert board[column]["softmax"] == pytest.approx(matching.value.mean())
        assert "best" in set(board[f"{column}_standing"])
    assert "lac_coverage_standing" not in board


def test_the_terminal_explains_the_coverage_under_shift(shifted, capsys):
    show_boards(leaderboard(shifted))
    assert "lac_coverage: the share of the 90% prediction sets" in capsys.readouterr().out


def test_what_is_no_better_than_chance_is_never_recommended():
    worse = simulate("softmax", score="energy", skill=1)
    (board,) = leaderboard(worse + simulate("less_bad", score="energy"))
    decision = Decision(board, "ood")
    assert decision.headline.startswith("Nothing here does better than chance")
    assert not decision.is_settled
    reasons = " ".join(decision.reasons)
    assert "No better than chance (0.5): softmax" in reasons
    assert "beats" not in reasons


def test_an_exact_tie_is_shared_and_noise_is_no_win():
    results = simulate("softmax") + simulate("twin") + simulate("noisy", [5, 6], skill=-0.05)
    (board,) = leaderboard(results)
    noisy = table([board]).loc["noisy"]
    assert noisy["nll_standing"] == "unsettled"
    reasons = " ".join(Decision(board, "probabilities").reasons)
    assert "softmax and twin share the best mean" in reasons
    assert f"Settling it would take {noisy['nll_needs']}." in reasons
    assert f"| {noisy['nll']:.4f}?" in as_markdown([board])

    (strict,) = leaderboard(results, Margins(nll=1e-4))
    assert Decision(strict, "probabilities").headline.startswith("Use softmax for now")


def test_one_seed_supports_no_claim():
    (board,) = leaderboard(simulate("softmax", [0]) + simulate("strong", [0], skill=2))
    assert {cell.standing for cells in board.cells.values() for cell in cells.values()} == {
        "untested"
    }
    assert not any(cell.bounds for cell in board.cells[NLL].values())
    headline = Decision(board, "probabilities").headline
    assert "too few seeds" in headline
    assert "Use" not in headline


def test_several_data_sets_give_an_overall_ranking():
    results = []
    for number in range(6):
        skills = {"softmax": 0, "fair": 1.5 if number == 0 else 0.5, "good": 1}
        if number:
            skills["once"] = 2
        for name, skill in skills.items():
            results += simulate(name, [0], skill=skill, dataset=f"set{number}", data_seed=number)
    ranking = rank_boards(leaderboard(results))[0]
    rows = ranking.rows
    assert ranking.goal == "probabilities"
    assert [row.label for row in rows] == ["once", "good", "fair", "softmax"]
    assert [row.rank for row in rows] == pytest.approx([9 / 6, 2, 16 / 6, 23 / 6])
    assert [row.standing for row in rows] == ["best", "unsettled", "unsettled", "behind"]
    critical = 2.569 * (4 * 5 / 6 / 6) ** 0.5  # from Demšar's table
    assert rows[1].high - rows[1].low == pytest.approx(critical, rel=1e-3)
    assert ranking.table.notes == ["once has no result on 1 of them."]


def test_rows_of_one_method_are_labelled_by_what_differs():
    results = simulate("softmax", lr=0.5, overrides=["trainer.lr=0.5"]) + simulate("softmax")
    results += simulate("ddu", [0, 1]) + simulate("ddu", [2], score="energy")
    (board,) = leaderboard(results)
    assert {entry.label: len(entry.seeds) for entry in board.entries} == {
        "softmax lr=0.1": 3,
        "softmax lr=0.5": 3,
        "ddu ood_score=entropy": 2,
        "ddu ood_score=energy": 1,
    }
    assert board.baseline.label == "softmax lr=0.1"
    assert board.notes == [
        "The methods differ in trainer.lr: 0.1 for ddu; 0.1 and 0.5 for softmax."
    ]

    runs = list(map(measure_result, results))
    assert build_boards(runs, "softmax lr=0.5")[0].baseline.label == "softmax lr=0.5"
    with pytest.raises(UserError, match=r"softmax lr=0\.1"):
        build_boards(runs, "nope")


def test_methods_that_differ_only_in_their_parts_have_their_training_compared():
    (board,) = leaderboard(simulate("ddu", [0]) + simulate("ddu", [0], parts=["knn"], lr=0.5))
    assert board.notes == ["The methods differ in trainer.lr: 0.1 for ddu; 0.5 for ddu+knn."]


@pytest.mark.parametrize(
    ("change", "title"),
    [({"data_seed": 1}, "(data "), ({"bins": 5}, "(bins=5)"), ({"evaluate": "val"}, "VALIDATION")],
)
def test_runs_on_other_data_or_settings_are_ranked_apart(change, title):
    others = simulate("softmax", [2], **change) + simulate("ddu", [0], **change)
    boards = leaderboard(simulate("softmax", [0, 1]) + others)
    plain, changed = sorted(boards, key=lambda board: len(board.entries))
    assert [entry.seeds for entry in plain.entries] == [(0, 1)]
    assert {entry.seeds for entry in changed.entries} == {(0,), (2,)}
    assert title in changed.title


def test_ensembles_are_labelled_by_their_base(evaluated):
    ensemble = ("method=ensemble", "method.members=2", "dataset=two_moons", *QUICK)
    results = [evaluated(*ensemble, "method.base=softmax")]
    results += [evaluated(*ensemble, "method.base=knn", f"method.base.k={k}") for k in (1, 2)]
    assert labels(results) == {
        "ensemble base=softmax",
        "ensemble base=knn k=1",
        "ensemble base=knn k=2",
    }


def test_an_option_that_is_switched_off_shows_in_its_label(evaluated):
    results = [
        evaluated("method=mahalanobis", f"method.normalise={value}", "dataset=two_moons", *QUICK)
        for value in ("true", "false")
    ]
    assert labels(results) == {"mahalanobis normalise=true", "mahalanobis normalise=false"}


def test_backbones_checkpoints_and_trees_meet_on_one_leaderboard(evaluated, tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    y = (np.arange(800) % 5 == 0).astype(int)
    np.savez("rare.npz", x=np.random.default_rng(0).normal(size=(800, 4)) + 1.2 * y[:, None], y=y)
    (tmp_path / "checkpointed.py").write_text(
        "import torch\ndef net(): return torch.nn.Linear(4, 2)"
    )
    for name, odds in {"a": 1.0, "b": 2.0}.items():  # blind, so that any scale of inputs suits them
        torch.save({"weight": torch.zeros(2, 4), "bias": torch.tensor([odds, 0])}, f"{name}.pt")
    trees = ("method=boosting", "method.rounds=30")
    custom = ("method=softmax", "backbone=custom", "backbone.network=checkpointed.net")
    results = [
        evaluated(*overrides, "dataset=arrays", "dataset.path=rare.npz", *QUICK)
        for overrides in (
            ("method=softmax", "backbone=mlp"),
            ("method=softmax", "backbone=identity"),
            (*trees, "backbone=mlp"),
            (*trees, "backbone=resffn", "seed=1"),
            (*custom, "backbone.weights=a.pt"),
            (*custom, "backbone.weights=./b.pt"),
        )
    ]
    assert labels(results) == {
        "boosting",
        "softmax backbone=custom checkpoint=a.pt",
        "softmax backbone=custom checkpoint=b.pt",
        "softmax backbone=identity",
        "softmax backbone=mlp",
    }
    row = table(leaderboard(results)).loc["boosting"]
    for name in ("class_auroc", "average_precision", "balanced_accuracy", "recall_1"):
        assert 0.3 < row[f"{name}_low"] < row[name] < row[f"{name}_high"] < 1


def test_a_class_that_is_never_found_has_the_interval_of_its_few_examples(evaluated, tmp_path):
    y = (np.arange(500) % 50 == 0).astype(int)
    np.savez(tmp_path / "blind.npz", x=np.random.default_rng(0).normal(size=(500, 2)), y=y)
    data = ("dataset=arrays", f"dataset.path={tmp_path / 'blind.npz'}", "dataset.test=0")
    row = table(leaderboard([evaluated("method=bag", "method.base=logistic", *data)])).iloc[0]
    for name, found, count in (("recall_1", 0, 8), ("recall_0", 392, 392)):  # less val and cal
        wilson = tuple(binomtest(found, count).proportion_ci(method="wilson"))
        assert row[name] == found / count
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(wilson, abs=2e-3)


@pytest.mark.parametrize(
    ("overrides", "score"),
    [((), "one_minus_max_prob"), (("method.error_score=neg_log_density",), "neg_log_density")],
)
def test_deferral_is_ranked_by_the_score_for_errors(evaluated, overrides, score):
    result = evaluated("method=ddu", *overrides, *QUICK)
    aurc = {row.score: row.value for row in result.metric_rows if row.metric == "aurc"}
    assert len(set(aurc.values())) == len(aurc)
    assert result.metrics["aurc"] == aurc[score]
    assert table(leaderboard([result]))["aurc"].item() == pytest.approx(aurc[score])


def test_a_score_for_errors_that_the_method_lacks_is_refused(evaluated):
    with pytest.raises(UserError, match="not a score of ddu"):
        evaluated("method=ddu", "method.error_score=vim")


def test_a_label_can_withhold_the_options_that_are_cells():
    label = Label(
        (
            "ddu",
            Setting("dataset.missing", "missing", "[hush]"),
            Setting("method.widths", "widths", "[4,2]"),
        )
    )
    assert str(label.redacted()) == "ddu missing=(withheld) widths=[4,2]"


def test_a_shortened_label_keeps_what_differs():
    backbone = Setting("backbone.class", "backbone", "custom")
    long_labels = [
        Label(("softmax", backbone, Setting("backbone.checkpoint", "checkpoint", file)))
        for file in ("run_2024_epoch_1_final.pt", "run_2024_epoch_2_final.pt")
    ]
    assert shortened([*long_labels, Label(("ddu",))], 26) == [
        "softmax back…=custom chec…=…h_1_final…",
        "softmax back…=custom chec…=…h_2_final…",
        "ddu",
    ]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.12345, "0.1235"),
        (0.000042, "0.000042"),
        (3e-8, "3e-08"),
        (0.99996, "0.999960"),
        (0, "0.0000"),
    ],
)
def test_small_values_keep_their_digits(value, text):
    assert AURC.text(value) == text
