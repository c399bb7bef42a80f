"""`uqbench calibrate RUN_DIR LABELLED --out DIR` fits new thresholds, with no training."""

from pathlib import Path

from uqbench.cli.stored_model import load_model, model_parser
from uqbench.system.terminal import say, show_table, warn
from uqbench.system.wording import counted, format_number


def main(arguments: list[str]) -> int:
    """Calibrate the model that the arguments name, and return the exit status."""
    parser = model_parser(
        "calibrate",
        "Set a model's sets or intervals and its flags anew on fresh labelled inputs, and store it "
        "as a new folder. The earlier model stays as it is.",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, required=True)
    args = parser.parse_intermixed_args(arguments)
    # These import torch, which --help need not wait for.
    from uqbench.config.threshold_overrides import override_settings
    from uqbench.serve.calibration import calibrate
    from uqbench.serve.model import require_empty_folder

    out = args.out.expanduser()
    require_empty_folder(out)
    model = load_model(args, with_overrides=False)
    settings, _ = override_settings(model.result.config["metrics"], args.overrides, model.task)
    calibration = calibrate(model, args.input.expanduser(), settings)
    calibration.model.save(out)

    for notice in calibration.notices:
        say(notice)
    rows = []
    for name, value in calibration.after.items():
        before = format_number(calibration.before[name]) if name in calibration.before else ""
        rows.append([name, before, format_number(value)])
    show_table([f"on the {counted(calibration.n_rows, 'labelled input')}", "before", "now"], rows)
    for notice in calibration.model.notices:
        warn(notice)
    say(f"\nModel: {out}")
    return 0
