"""`uqbench predict RUN_DIR INPUT --out FILE.csv`: use a fitted model."""

import warnings

from uqbench.cli.stored_model import model_parser, opened
from uqbench.runtime.writing import (
    add_file_options,
    merged_notes,
    require_room_for_predictions,
    write_predictions,
)
from uqbench.system.terminal import say, warn


def main(arguments: list[str]) -> int:
    add_file_options(parser := model_parser("predict", "Predict with a run's fitted model."))
    args = parser.parse_intermixed_args(arguments)
    out, source = args.out.expanduser(), args.input.expanduser()
    require_room_for_predictions(out, source)
    from uqbench.serve.fitted_model import FittedModel  # torch, which --help need not wait for

    model = FittedModel(run := opened(args))
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        results = model.predict_in_parts(source, keep=args.keep, bad_rows=args.bad_rows)
        summary = write_predictions(
            out, (part._table() for part in results), args.bad_rows == "mark"
        )
    for note in merged_notes(str(warning.message) for warning in caught):
        warn(note)
    is_conformal = {"lac", "reach"} & run.rules.thresholds.keys()
    say(summary + " The run had no cal split, so nothing is conformal." * (not is_conformal))
    return 0
