"""`uqbench predict RUN_DIR INPUT --out FILE.csv` writes a fitted model's predictions."""

import warnings
from collections.abc import Iterable

import numpy as np

from uqbench.cli.stored_model import load_model, model_parser
from uqbench.runtime.predictions_file import (
    add_file_options,
    merged_notes,
    refuse_to_overwrite,
    write_predictions,
)
from uqbench.runtime.rules import Arrays
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, warn


def main(arguments: list[str]) -> int:
    """Predict the inputs that the arguments name, and return the exit status."""
    parser = model_parser("predict", "Predict with a run's fitted model.")
    add_file_options(parser)
    parser.add_argument(
        "--most-uncertain", type=int, metavar="N", help="list only the N likeliest to be wrong"
    )
    parser.add_argument("--by", metavar="SCORE", help="picks those (default: the error score)")
    args = parser.parse_intermixed_args(arguments)
    count = args.most_uncertain
    if (count is None and args.by) or (count is not None and count < 1):
        parser.error("--most-uncertain takes a number from 1 on, and --by goes with it")
    out, input_path = args.out.expanduser(), args.input.expanduser()
    refuse_to_overwrite(out, input_path)

    from uqbench.serve.model import InputWarning  # torch, which --help need not wait for

    model = load_model(args)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        parts = model.predict_in_parts(input_path, keep=args.keep, bad_rows=args.bad_rows)
        tables: Iterable[Arrays] = (part.to_arrays() for part in parts)
        if count:
            tables = [_most_uncertain(tables, args.by or model.declared.error_score, count)]
        summary = write_predictions(out, tables, args.bad_rows == "mark")
    messages = [warning.message for warning in caught]
    notes = [
        message.notice if isinstance(message, InputWarning) else str(message)
        for message in messages
    ]
    for note in merged_notes(notes):
        warn(note)
    if not model.thresholds.sets and not model.thresholds.intervals:
        summary += " The run had no cal split, so nothing is conformal."
    say(summary)
    return 0


def _most_uncertain(tables: Iterable[Arrays], score: str, count: int) -> Arrays:
    """Return the `count` rows of all tables with the highest score. Bad rows come last."""
    column = f"score_{score}"
    top: Arrays = {}
    for table in tables:
        if column not in table:
            scores = [name.removeprefix("score_") for name in table if name.startswith("score_")]
            raise UserError(f"--by {score} is not one of: {', '.join(scores)}.")
        candidates = table
        if top:
            candidates = {name: np.concatenate([top[name], table[name]]) for name in table}
        rows = np.argsort(-candidates[column], kind="stable")[:count]
        top = {name: values[rows] for name, values in candidates.items()}
    return top
