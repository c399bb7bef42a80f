"""`uqbench predict RUN_DIR INPUT --out FILE.csv`: use a fitted model."""

import warnings
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from uqbench.results.table import as_text_cell
from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.terminal import say, warn
from uqbench.system.wording import counted

_TEXT_COLUMNS = ("input", "class", "conformal_set")


def main(arguments: list[str]) -> int:
    args = _parser().parse_args(arguments)
    out, source = args.out.expanduser(), args.input.expanduser()
    if out.is_dir() or (out.exists() and source.exists() and out.samefile(source)):
        raise UserError(f"--out {out} is a folder or the input itself. Name a new .csv file.")

    from uqbench.api.loading import open_run  # torch, which --help need not wait for

    model = open_run(args.run_dir, args.device, args.trust_code, args.config_dir)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = model.predict(source)
    for warning in caught:
        warn(str(warning.message))
    _write(result.to_frame(), out)
    if result.is_ood is None:
        remark = "The run had no cal split, so there are no conformal sets or OOD flags."
    else:
        remark = f"Flagged as OOD: {result.is_ood.sum():,}."
    say(f"Wrote {counted(len(result.inputs), 'prediction')} to {out}. {remark}")
    return 0


def _parser() -> ArgumentParser:
    parser = ArgumentParser("uqbench predict", description="Predict with a run's fitted model.")
    parser.add_argument("run_dir", metavar="RUN_DIR", help="a folder that holds run.json")
    parser.add_argument(
        "input", metavar="INPUT", type=Path, help="a table, an .npz file, an image or a folder"
    )
    parser.add_argument("--out", metavar="FILE.csv", type=Path, required=True)
    parser.add_argument("--device", default="cpu", help="cpu (the default), auto, cuda or mps")
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="import the code outside uqbench that the run names",
    )
    parser.add_argument("--config-dir", type=Path, help="a folder that holds that code")
    return parser


def _write(frame: Any, out: Path) -> None:
    for name in _TEXT_COLUMNS:
        if name in frame and frame[name].dtype.kind not in "iu":
            frame[name] = frame[name].map({text: as_text_cell(text) for text in set(frame[name])})
    with atomic_path(out) as file:
        frame.to_csv(file, index=False, compression=None, errors="backslashreplace")
