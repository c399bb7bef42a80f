"""`uqbench [-m] [OVERRIDE ...]`: one run, or a sweep."""

import os
import sys
from argparse import Namespace
from importlib.metadata import version
from pathlib import Path

import hydra

from uqbench.config import CONF
from uqbench.config.composer import Composer
from uqbench.config.hydra_internals import flag_parser
from uqbench.config.mistakes import no_effect
from uqbench.config.plan import make_plan, require_usable
from uqbench.config.stored import as_config_path
from uqbench.system.errors import UserError


def main(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"uqbench {version('uqbench')}")
        return 0
    parser = flag_parser()
    parser.add_argument("--trust-code", action="store_true")
    args, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        message = f"There is no flag {unknown[0]}. Options are written as in method=ddu."
        if "WANDB_SWEEP_ID" in os.environ:
            message += " Under wandb agent, use ${args_no_hyphens}."
        raise UserError(message)
    with as_config_path(
        args.config_path, args.config_name, args.trust_code, args.config_dir
    ) as config_path:
        if args.help or args.hydra_help or args.cfg or args.info or args.shell_completion:
            if args.cfg and not args.multirun:
                composer = Composer(args.config_dir, config_path, args.config_name)
                flags = [word for word in arguments if word not in args.overrides]
                arguments = [*composer.spelled_out(args.overrides), *flags]
            _ask_hydra(arguments, config_path)
            return 0

        _refuse_flags_without_effect(args)
        sweeps = None  # then a preset decides
        if args.multirun or args.run:
            sweeps = args.multirun
        plan = make_plan(
            args.overrides,
            sweeps=sweeps,
            config_dir=args.config_dir,
            config_path=config_path,
            config_name=args.config_name,
            flags=_recorded_flags(args),
        )
        require_usable(plan)

    # These import torch, which help and mistyped options need not wait for.
    from uqbench.api.display import ProgressDisplay
    from uqbench.api.jobs import run_plan
    from uqbench.cli.summary import show_single, show_sweep

    is_sweep = plan.launcher is not None
    with ProgressDisplay(shows_progress=is_sweep) as display:
        completed = run_plan(plan, display, ranks=is_sweep)
    if is_sweep:
        show_sweep(completed)
    else:
        show_single(completed)
    return int(any(outcome.status == "failed" for outcome in completed.outcomes))


def _recorded_flags(args: Namespace) -> list[str]:
    """Return the flags that a command needs to repeat one of these jobs."""
    flags = []
    if args.config_path:
        flags += ["--config-path", args.config_path]
    if args.config_name:
        flags += ["--config-name", args.config_name]
    if args.trust_code:
        flags.append("--trust-code")
    return flags


def _refuse_flags_without_effect(args: Namespace) -> None:
    if args.package or args.resolve:
        raise no_effect("--package" if args.package else "--resolve", "it goes with --cfg")
    if args.trust_code and not args.config_path:
        raise no_effect("--trust-code", "it goes with a run's folder as --config-path")
    if args.experimental_rerun:
        raise no_effect("--experimental-rerun", "--config-path RUN_DIR repeats a run")


def _ask_hydra(arguments: list[str], config_path: str | None) -> None:
    """Let Hydra answer --help, --cfg and the like. It reads `sys.argv` itself."""
    original = sys.argv
    sys.argv = [original[0], *(word for word in arguments if word != "--trust-code")]
    if config_path:  # Hydra takes the last one
        sys.argv += ["--config-path", str(Path(config_path).resolve())]
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(lambda _: None)()
    finally:
        sys.argv = original
