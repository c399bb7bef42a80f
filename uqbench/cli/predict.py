"""`uqbench predict RUN_DIR INPUT --out FILE.csv`: use a fitted model."""

import warnings
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from typing import Any, TextIO

from uqbench.cli.stored_model import model_parser, opened
from uqbench.results.table import as_text_cell
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.terminal import say, warn
from uqbench.system.wording import counted, without_figures

_FLAGS = {"is_ood": "Flagged as OOD", "defer": "Deferred", "error": "Bad rows"}


def main(arguments: list[str]) -> int:
    args = _parser().parse_intermixed_args(arguments)
    out, source = args.out.expanduser(), args.input.expanduser()
    if out.is_dir() or (out.exists() and source.exists() and out.samefile(source)):
        raise UserError(f"--out {out} is a folder or the input itself. Name a new .csv file.")
    from uqbench.api.fitted_model import FittedModel  # torch, which --help need not wait for

    model, size, counts = FittedModel(opened(args)), 0, Counter[str]()
    with (
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
        atomic_path(out) as file,
        file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        for result in model.predict_in_parts(source, keep=args.keep, bad_rows=args.bad_rows):
            frame = result.to_frame()
            flags = {"is_ood": result.is_ood, "defer": frame.get("defer"), "error": result.errors}
            counts.update(
                {k: own.astype(bool).sum() for k, own in flags.items() if own is not None}
            )
            _write(frame, stream, has_header=not size)
            size += len(frame)
    alike: dict[str, list[str]] = {}
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        alike.setdefault(without_figures(message), []).append(message)
    for first, *later in alike.values():
        warn(first + " Later parts of the file have more of these." * bool(later))
    remarks = [f"{_FLAGS[name]}: {count:,}." for name, count in counts.items()]
    if "is_ood" not in counts:
        remarks.append(
            "The run had no cal split, so nothing is conformal, and there are no OOD flags."
        )
    say(f"Wrote {counted(size, 'prediction')} to {out}. {' '.join(remarks)}")
    return 0


def _parser() -> ArgumentParser:
    parser = model_parser("predict", "Predict with a run's fitted model.")
    parser.add_argument("--out", metavar="FILE.csv", type=Path, required=True)
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this column of the input, such as an id; may be repeated",
    )
    parser.add_argument(
        "--bad-rows",
        choices=("refuse", "mark"),
        default="refuse",
        help="stop at a row that cannot be read (the default), or give its reason in the column "
        "error and go on",
    )
    return parser


def _write(frame: Any, stream: TextIO, has_header: bool) -> None:
    for name in frame:
        if frame[name].dtype.kind not in "biufM":
            texts = {text for text in frame[name].astype(str) if isinstance(text, str)}
            risky = {text: safe for text in texts if (safe := as_text_cell(text)) != text}
            frame[name] = frame[name].replace(risky) if risky else frame[name]
    frame.rename(columns=as_text_cell).to_csv(stream, index=False, header=has_header)
