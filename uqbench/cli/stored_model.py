"""The arguments of the commands that use a run's fitted model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uqbench.serve.model import Model


def model_parser(
    command: str, description: str, with_input: bool = True, with_overrides: bool = True
) -> ArgumentParser:
    """Return a parser for a run's folder and its overrides, and for some inputs if `with_input`."""
    parser = ArgumentParser(f"uqbench {command}", description=description)
    parser.add_argument("run_dir", metavar="RUN_DIR", help="a folder that holds run.json")
    if with_input:
        parser.add_argument(
            "input", metavar="INPUT", type=Path, help="a table, an .npz file, an image or a folder"
        )
        parser.add_argument("--device", default="cpu", help="cpu (the default), auto, cuda or mps")
    if with_overrides:
        parser.add_argument(
            "overrides",
            nargs="*",
            metavar="OVERRIDE",
            help="sets a threshold anew, such as metrics.alpha=0.05 or metrics.max_error=0.02",
        )
    add_trust_options(parser)
    return parser


def add_trust_options(parser: ArgumentParser) -> None:
    """Add the options that let a run import the user's own code."""
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="import the code outside uqbench that the run names",
    )
    parser.add_argument("--config-dir", type=Path, help="a folder that holds that code")


def load_model(args: Namespace, with_overrides: bool = True) -> "Model":
    """Load the model that the arguments of a `model_parser` name."""
    from uqbench.serve.loading import open_run  # torch, which --help need not wait for

    overrides = args.overrides if with_overrides else ()
    device = getattr(args, "device", "cpu")
    return open_run(args.run_dir, overrides, device, args.trust_code, args.config_dir)
