"""`uqbench pick POOL --count N [--run RUN_DIR] --out FILE.csv` lists the inputs to label next."""

from argparse import ArgumentParser
from pathlib import Path

from uqbench.cli.stored_model import add_trust_options
from uqbench.runtime.predictions_file import merged_notes, refuse_to_overwrite, write_predictions
from uqbench.system.terminal import say, warn
from uqbench.system.wording import counted

_HEADERS = (["input"], ["input", "suggested"])  # any other column may hold the user's own labels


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
    refuse_to_overwrite(out, pool, "a plain list of picks", lambda names: names in _HEADERS)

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
    write_predictions(out, [picks.columns], marks_bad_rows=False)
    for warning in merged_notes(picks.warnings):
        warn(warning)
    n_picked = len(picks.columns["input"])
    say(f"Wrote {n_picked:,} of {counted(picks.pool_size, 'input')} to {out}, to label next.")
    return 0
