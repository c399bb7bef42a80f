"""`uqbench predict RUN_DIR INPUT --out FILE.csv`: use a fitted model."""

import warnings
from collections.abc import Iterable

import numpy as np

from uqbench.cli.stored_model import model_parser, opened
from uqbench.runtime.rules import Arrays
from uqbench.runtime.writing import (
    add_file_options,
    merged_notes,
    require_room_for_predictions,
    write_predictions,
)
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, warn


def main(arguments: list[str]) -> int:
    add_file_options(parser := model_parser("predict", "Predict with a run's fitted model."))
    parser.add_argument(
        "--most-uncertain", type=int, metavar="N", help="list only the N inputs to label next"
    )
    parser.add_argument("--by", metavar="SCORE", help="picks those (default: the OOD score)")
    args = parser.parse_intermixed_args(arguments)
    if args.by if args.most_uncertain is None else args.most_uncertain < 1:
        parser.error("--most-uncertain takes a number from 1 on, and --by goes with it")
    out, source = args.out.expanduser(), args.input.expanduser()
    require_room_for_predictions(out, source)
    from uqbench.serve.fitted_model import FittedModel  # torch, which --help need not wait for

    model = FittedModel(run := opened(args))
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        results = model.predict_in_parts(source, keep=args.keep, bad_rows=args.bad_rows)
        tables: Iterable[Arrays] = (part._table() for part in results)
        if args.most_uncertain:
            tables = [_highest(tables, args.by or run.record.ood_score, args.most_uncertain)]
        summary = write_predictions(out, tables, args.bad_rows == "mark")
    for note in merged_notes(str(warning.message) for warning in caught):
        warn(note)
    is_conformal = {"lac", "reach"} & run.rules.thresholds.keys()
    say(summary + " The run had no cal split, so nothing is conformal." * (not is_conformal))
    return 0


def _highest(tables: Iterable[Arrays], score: str, count: int) -> Arrays:
    """Those rows of all parts, from the highest score down. Bad rows have none, and come last."""
    kept: Arrays = {}
    for table in tables:
        if (column := f"score_{score}") not in table:
            scores = [name.removeprefix("score_") for name in table if name.startswith("score_")]
            raise UserError(f"--by {score} is not one of: {', '.join(scores)}.")
        joined = {n: np.concatenate([kept.get(n, own[:0]), own]) for n, own in table.items()}
        rows = np.argsort(-joined[column], kind="stable")[:count]
        kept = {name: values[rows] for name, values in joined.items()}
    return kept
