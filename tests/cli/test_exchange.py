"""`uqbench export` and `uqbench score`, which exchange splits and predictions as files."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import QUICK, notices, only_run, runs
from uqbench.api.exchange import read_data
from uqbench.results.exchange.predictions import import_predictions
from uqbench.system.errors import UserError

MOONS = "dataset=two_moons"
SCORE = ("score", "theirs", "--name", "x|y", MOONS)


@pytest.fixture
def ids(cli):
    cli("export", "theirs", MOONS)
    return np.load("theirs/test.npz")["ids"]


@pytest.fixture
def refusal(ids):
    """Give the message that refuses the files in theirs/, without the time of a command."""
    data = read_data([MOONS], None).data

    def refuse(ood_score=None):
        with pytest.raises(UserError) as refused:
            import_predictions(Path("theirs"), data, "test", ood_score)
        return str(refused.value)

    return refuse


def write_csv(path, header, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def test_our_own_predictions_come_back_with_the_same_metrics_and_are_paired(cli):
    cli("-m", "method=softmax", "seed=0,1", MOONS, *QUICK)
    cli("export", "splits", MOONS)
    ours = runs()
    manifest = json.loads(Path("splits/manifest.json").read_text())
    assert manifest["splits"] == ours[0].record().splits
    for seed, run in enumerate(ours):
        Path(f"seed{seed}").mkdir()
        for split in ("cal", "test", "ood_far"):
            outputs, exported = run.predictions(split), np.load(f"splits/{split}.npz")
            assert (exported["labels"] == outputs.labels).all()
            rows = np.random.default_rng(seed).permutation(len(outputs))
            ids, score = exported["ids"][rows], outputs.scores["entropy"][rows]
            if seed:
                header = ["id", "score_mine", *(f"prob_{name}" for name in manifest["class_names"])]
                table = zip(ids, score, *outputs.probs[rows].T, strict=True)
                write_csv(f"seed1/{split}.csv", header, table)
            else:
                np.savez(
                    f"seed0/{split}", ids=ids, logits=outputs.log_probs[rows] + 3, score_mine=score
                )
        name = ("--name", "softmax", "--ood-score", "mine")
        cli("score", f"seed{seed}", *name, "--seed", seed, MOONS)
        (theirs,) = (r for r in runs() if r not in ours and r.path.name == f"seed{seed}")
        assert theirs.record().metrics == pytest.approx(run.record().metrics)

    cli("report")
    with Path("outputs/report/leaderboard.csv").open() as file:
        rows = {row["label"]: row for row in csv.DictReader(file)}
    imported = rows["softmax (imported)"]
    assert (imported["seeds"], imported["baseline"]) == ("2", "softmax")
    assert (float(imported["nll_p"]), imported["latency_ms"]) == (1, "")
    cli("compare", "outputs/results.csv", "outputs")


def test_hard_predictions_without_ood_are_stored_with_warnings(cli, ids):
    write_csv("theirs/test.csv", ["id", "prob_1", "prob_0"], [(row, 1, 0) for row in ids])
    err = cli(*SCORE).err
    run = only_run()
    for code in ("no_ood_predictions", "zero_probability"):
        (warning,) = notices(run, code)
        assert str(warning) in " ".join(err.split())
    assert (run.predictions("test").probs.argmax(axis=1) == 1).all()
    assert np.isfinite(run.record().metrics["nll"])
    assert "x|y" in cli("report").out


def test_bad_csv_rows_are_named_by_file_and_line(cli, ids, refusal):
    for third, text in (
        (None, f"missing 1 of the split's {len(ids)} ids, starting with id {ids[2]}"),
        ((ids[0], 0.5, 0.5), f"line 4 (id {ids[0]}): this id is repeated from line 2"),
        ((-5, 0.5, 0.5), "line 4 (id -5): this id is not in the split"),
        ((ids[2], 0.5, 0.7), f"line 4 (id {ids[2]}): its probabilities are negative or do not sum"),
        ((ids[2], -0.5, 1.5), "line 4"),
        ((ids[2], "nan", 1), "not finite"),
        ((ids[2], "", 1), "line 4: prob_0 is '', not a number"),
        ((ids[2], 1), "line 4: prob_1 is '', not a number"),
    ):
        rows = [(row, 0.5, 0.5) for row in ids]
        rows[2:3] = [third] if third else []
        write_csv("theirs/test.csv", ["id", "prob_0", "prob_1"], rows)
        assert text in refusal()
    assert "test.csv, line 4" in cli(*SCORE, status=1).message
    assert not runs()


def test_bad_arrays_are_named(cli, ids, refusal):
    probs, score = np.full((len(ids), 2), 0.5), np.arange(len(ids), dtype=float)
    for arrays, text in (
        ({"probs": probs[:, :1]}, "probs should be numbers of shape"),
        ({"probs": probs, "logits": probs}, "one of probs, logits"),
        ({"logits": probs}, "look like probabilities"),
        ({"probs": probs, "score_a": np.where(score == 7, np.inf, 0)}, "test.npz, row 7"),
        ({"probs": probs, "score_a": score}, "Declare the score"),
        ({"probs": probs.astype(object)}, "not an NPZ file of numeric arrays"),
    ):
        np.savez("theirs/test.npz", ids=ids, **arrays)
        assert text in refusal()
    assert "is not an exported split" in cli("export", "theirs", MOONS, status=1).message


def test_predictions_for_other_data_or_none_are_refused(cli, ids, refusal):
    assert "no test.npz or test.csv" in refusal()
    np.savez("theirs/test.npz", ids=ids, probs=np.full((len(ids), 2), 0.5))
    assert "same dataset options" in cli(*SCORE, "dataset.split_seed=1", status=1).message
    assert "entropy" in refusal("nope")
