"""`uqbench export DIR [OVERRIDE ...]`: write a data set's splits for another library."""

import shlex
from argparse import ArgumentParser
from pathlib import Path

from uqbench.api.exchange import read_data
from uqbench.results.exchange.splits import write_splits
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, show_table, warn


def main(arguments: list[str]) -> int:
    parser = data_parser(
        "export",
        "Write each split of a data set as DIR/SPLIT.npz, with inputs, labels and example ids. "
        "uqbench score then ranks another library's predictions on them.",
        "the folder to write to",
    )
    args = parser.parse_intermixed_args(arguments)
    requested = read_data(args.overrides, args.config_dir)
    data = requested.data
    files = write_splits(args.folder, data, requested.dataset.name)
    for message in data.warnings:
        warn(message)
    rows = ([name, str(len(data.splits[name])), str(file)] for name, file in files.items())
    show_table(["split", "examples", "file"], rows)
    flags = ["--config-dir", args.config_dir] if args.config_dir else []
    command = shlex.join(["uqbench", "score", "FOLDER", "--name", "NAME", *flags, *args.overrides])
    what = "probs" if data.class_names else "mean and std"
    say(f"\nSave ids with {what} for each split as FOLDER/SPLIT.npz, then run: {command}")
    return 0


def data_parser(command: str, description: str, folder_help: str) -> ArgumentParser:
    """Return a parser with the arguments that export and score share."""
    parser = ArgumentParser(prog=f"uqbench {command}", description=description)
    parser.add_argument("folder", type=_folder, metavar="DIR", help=folder_help)
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="such as dataset=mnist")
    parser.add_argument("--config-dir", help="a folder of your own config files")
    return parser


def _folder(text: str) -> Path:
    if text.startswith(("dataset=", "dataset.", "experiment=")) and "=" in text:
        raise UserError(f"Name a folder before the options: {text} is an option.")
    return Path(text).expanduser()
