"""`uqbench score DIR --name NAME [OVERRIDE ...]`: store another library's predictions as a run."""

import shlex

from uqbench.api.exchange import read_data_to_score, store_predictions
from uqbench.cli.export import data_parser
from uqbench.results.record import Finished
from uqbench.system.terminal import say, warn

_HEADLINE = ("accuracy", "rmse", "nll", "crps", "ece")


def main(arguments: list[str]) -> int:
    parser = data_parser(
        "score",
        "Store another library's predictions as a run, to be ranked and paired with the rest. Give "
        "the same dataset options as to uqbench export.",
        "holds test.npz or test.csv, and likewise each OOD set and, if you like, val and cal. An "
        "NPZ file has ids, probs or logits, and any score_NAME; a CSV file has the columns id, "
        "prob_0 ... or logit_0 ..., and any score_NAME. A numeric target has mean and std, "
        "or quantiles",
    )
    parser.add_argument("--name", required=True, help="the method's name on the leaderboard")
    parser.add_argument("--seed", type=int, help="the seed that it was trained with (default: 0)")
    parser.add_argument(
        "--ood-score",
        metavar="SCORE",
        help="the score to rank by, larger where more uncertain (default: entropy, if the files "
        "have no scores of their own)",
    )
    args = parser.parse_intermixed_args(arguments)
    requested = read_data_to_score(args.overrides, args.config_dir, args.seed)
    shown = [word for word in arguments if not word.startswith("output_dir=")]
    command = shlex.join(["uqbench", "score", *shown])
    folder, record = store_predictions(args.folder, requested, args.name, args.ood_score, command)

    root = requested.store.root
    if record.redone:
        warn(f"This replaces an earlier {record.key}, which is kept in {root / 'replaced'}.")
    say(f"{record.key}: {_headline(record)}")
    for message in record.warnings:
        warn(message)
    say(f"Run: {folder.path}\nRank it with: {shlex.join(['uqbench', 'report', str(root)])}")
    return 0


def _headline(record: Finished) -> str:
    names = [name for name in record.metrics if name in _HEADLINE or name.startswith("auroc_")]
    return ", ".join(f"{name} {record.metrics[name]:.4f}" for name in names)
