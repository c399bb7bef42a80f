"""`uqbench [-m] [OVERRIDE ...]`: one run, or a sweep."""

from importlib.metadata import version

import hydra

from uqbench.config import CONF
from uqbench.config.hydra_internals import flag_parser
from uqbench.system.errors import UserError


def main(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"uqbench {version('uqbench')}")
        return 0
    args, unknown = flag_parser().parse_known_intermixed_args(arguments)
    if unknown:
        raise UserError(f"There is no flag {unknown[0]}. Options are written as in method=ddu.")
    if args.help or args.hydra_help or args.cfg or args.info or args.shell_completion:
        hydra.main(str(CONF), "config", version_base="1.3")(lambda _: None)()
        return 0

    from uqbench.pipeline.plan import make_plan

    plan = make_plan(
        args.overrides,
        sweeps=args.multirun or (False if args.run else None),
        config_dir=args.config_dir,
        config_path=args.config_path,
        config_name=args.config_name,
    )

    # These import torch, which help and mistyped options need not wait for.
    from uqbench.api.narrator import Narrator
    from uqbench.cli.summary import show_single, show_sweep
    from uqbench.pipeline.sweep import carry_out

    is_sweep = plan.launcher is not None
    with Narrator(shows_progress=is_sweep) as narrator:
        completed = carry_out(plan, narrator, ranks=is_sweep)
    (show_sweep if is_sweep else show_single)(completed)
    return int(any(outcome.status == "failed" for outcome in completed.outcomes))
