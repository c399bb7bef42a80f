"""`uqbench calibrate RUN_DIR LABELLED --out DIR`: new thresholds, with no training."""

from pathlib import Path

from uqbench.cli.stored_model import model_parser
from uqbench.system.terminal import say, show_table, warn
from uqbench.system.wording import counted, figure


def main(arguments: list[str]) -> int:
    parser = model_parser(
        "calibrate",
        "Set a model's sets or intervals and its flags anew on fresh labelled inputs, and store it "
        "as a new folder. The earlier model stays as it is.",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, required=True)
    args = parser.parse_intermixed_args(arguments)
    # These import torch, which --help need not wait for.
    from uqbench.serve.calibration import calibrated, require_room, save
    from uqbench.serve.loading import open_run

    require_room(out := args.out.expanduser())
    run = open_run(args.run_dir, (), args.device, args.trust_code, args.config_dir)
    new, size, before, after, notes = calibrated(run, args.input.expanduser(), args.overrides)
    save(new, out)
    for note in notes:
        say(note)
    rows = ([n, figure(before[n]) if n in before else "", figure(now)] for n, now in after.items())
    show_table([f"on the {counted(size, 'labelled input')}", "before", "now"], rows)
    for message in new.threshold_warnings():
        warn(message)
    say(f"\nModel: {out}")
    return 0
