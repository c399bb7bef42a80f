"""`uqbench pick POOL --count N [--run RUN_DIR] --out FILE.csv` lists the inputs to label next."""

import csv
from argparse import ArgumentParser
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from uqbench.cli.stored_model import add_trust_options
from uqbench.runtime.cells import cell_text
from uqbench.runtime.delimited import take_rows
from uqbench.runtime.predictions_file import (
    as_text_cell,
    merged_notes,
    refuse_to_overwrite,
    write_predictions,
)
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, warn
from uqbench.system.wording import counted

if TYPE_CHECKING:
    import numpy as np


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "uqbench pick",
        description="Pick the inputs to label next: uncertain ones, spread over the whole pool.",
    )
    parser.add_argument(
        "pool", metavar="POOL", type=Path, help="a table, an .npz file or a folder of images"
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="OVERRIDE",
        help="without --run, how to read the pool, as in dataset.text=COLUMN or dataset.drop=[id]",
    )
    parser.add_argument("--count", type=int, default=20, help="how many to pick (default: 20)")
    parser.add_argument(
        "--run", metavar="RUN_DIR", help="fitted to the labels so far; without it, a first batch"
    )
    parser.add_argument("--out", metavar="FILE.csv", type=Path, required=True)
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this column of a table, such as an id or the text; may be repeated",
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), auto, cuda or mps")
    add_trust_options(parser)
    args = parser.parse_intermixed_args(arguments)
    if args.run and args.overrides:
        parser.error("with --run, the pool is read as the run's data were, so give no OVERRIDE")
    out, pool = args.out.expanduser(), args.pool.expanduser()
    kept = list(dict.fromkeys(args.keep))
    # Any other column may hold the user's own labels.
    headers = [["input", *middle, *end] for middle in ([], kept) for end in ([], ["suggested"])]
    refuse_to_overwrite(out, pool, "a plain list of picks", lambda names: names in headers)

    # These import torch, which --help need not wait for.
    from uqbench.api.labelling import pick_first
    from uqbench.serve.loading import open_run
    from uqbench.serve.picking import pick_next

    if args.run:
        model = open_run(args.run, (), args.device, args.trust_code, args.config_dir)
        picks = pick_next(model, pool, args.count, args.keep)
    else:
        overrides = [f"device={args.device}", *args.overrides]
        picks = pick_first(pool, args.count, overrides, args.keep)
    if kept and out.exists():
        _refuse_to_lose_cells(out, picks.pool, kept)
    write_predictions(out, [picks.columns], marks_bad_rows=False)
    for warning in merged_notes(picks.warnings):
        warn(warning)
    n_picked, n_inputs = len(picks.columns["input"]), len(picks.pool["input"])
    say(f"Wrote {n_picked:,} of {counted(n_inputs, 'input')} to {out}, to label next.")
    return 0


def _refuse_to_lose_cells(out: Path, pool: Mapping[str, "np.ndarray"], kept: list[str]) -> None:
    """Refuse to replace earlier picks with a kept cell that the pool lacks, such as a new label."""
    row_by_name = {_as_written(name): row for row, name in enumerate(pool["input"])}
    for earlier in _rows_of(out):
        row = row_by_name.get(earlier["input"])
        for name in kept:
            cell = earlier.get(name)
            if cell and (row is None or cell != _as_written(pool[name][row])):
                raise UserError(
                    f"--out {out} exists, and its column {name} differs from the pool's at input "
                    f"{earlier['input']}, so it may hold your labels. Remove it, or name a new "
                    ".csv file."
                )


def _rows_of(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        rows = take_rows(csv.reader(stream))
    return [dict(zip(rows[0], row, strict=False)) for row in rows[1:] if row]


def _as_written(value: object) -> str:
    return as_text_cell(cell_text(value))
