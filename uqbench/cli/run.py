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
        hint = " Under wandb agent, use ${args_no_hyphens}." * ("WANDB_SWEEP_ID" in os.environ)
        raise UserError(
            f"There is no flag {unknown[0]}. Options are written as in method=ddu.{hint}"
        )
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

        _refuse_idle_flags(args)
        named = {"--config-path": args.config_path, "--config-name": args.config_name}
        flags = [word for pair in named.items() if pair[1] for word in pair]
        plan = make_plan(
            args.overrides,
            sweeps=args.multirun or (False if args.run else None),
            config_dir=args.config_dir,
            config_path=config_path,
            config_name=args.config_name,
            flags=flags + ["--trust-code"] * args.trust_code,
        )
        require_usable(plan)

    # These import torch, which help and mistyped options need not wait for.
    from uqbench.api.display import ProgressDisplay
    from uqbench.api.jobs import run_plan
    from uqbench.cli.summary import show_single, show_sweep

    is_sweep = plan.launcher is not None
    with ProgressDisplay(shows_progress=is_sweep) as display:
        completed = run_plan(plan, display, ranks=is_sweep)
    (show_sweep if is_sweep else show_single)(completed)
    return int(any(outcome.status == "failed" for outcome in completed.outcomes))


def _refuse_idle_flags(args: Namespace) -> None:
    if args.package or args.resolve:
        raise no_effect("--package" if args.package else "--resolve", "it goes with --cfg")
    if args.trust_code and not args.config_path:
        raise no_effect("--trust-code", "it goes with a run's folder as --config-path")
    if args.experimental_rerun:
        raise no_effect("--experimental-rerun", "--config-path RUN_DIR repeats a run")


def _ask_hydra(arguments: list[str], config_path: str | None) -> None:
    """It reads the command line itself, and takes the last --config-path."""
    own, path = sys.argv, ["--config-path", str(Path(config_path).resolve())] if config_path else []
    sys.argv = [own[0], *(word for word in arguments if word != "--trust-code"), *path]
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(lambda _: None)()
    finally:
        sys.argv = own
