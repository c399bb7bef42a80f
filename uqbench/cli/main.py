"""The entry point: choose a subcommand, and turn mistakes into short messages."""

import atexit
import gc
import io
import os
import signal
import sys
from importlib import import_module

from uqbench.system.errors import UserError
from uqbench.system.memory import explain_out_of_memory, keep_freed_memory

# Each is a module in this package with `main(arguments) -> exit status`.
SUBCOMMANDS = (
    "choose",
    "wrap",
    "report",
    "compare",
    "predict",
    "review",
    "pick",
    "ship",
    "drift",
    "calibrate",
    "export",
    "score",
    "clean",
)
_INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 20_000  # at Python's 700, collecting takes a fifth of the start-up


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers are stopped too
    if isinstance(sys.stdout, io.TextIOWrapper):  # Hydra and argparse write to it directly
        sys.stdout.reconfigure(errors="backslashreplace")
    keep_freed_memory()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # the last collection would walk all of torch
    try:
        status = _dispatch(sys.argv[1:])
    except Exception as raised:
        error = explain_out_of_memory(raised)
        if not isinstance(error, UserError | OSError) or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"Error: {error}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to continue.", file=sys.stderr)
        status = _INTERRUPTED
    sys.exit(status)


def _dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if first in SUBCOMMANDS:
        return import_module(f"uqbench.cli.{first}").main(arguments[1:])
    if first.isalpha():
        from uqbench.config.build import suggestion

        raise UserError(f"There is no command {first}. {suggestion(first, SUBCOMMANDS)}")
    return import_module("uqbench.cli.run").main(arguments)
