"""`uqbench choose [--for GOAL] [OVERRIDE ...]`: from data to a decision and its model."""

from argparse import ArgumentParser

from uqbench.pipeline.plan import make_plan
from uqbench.pipeline.preflight import require_usable
from uqbench.report.decisions import GOALS
from uqbench.system.terminal import say, say_wrapped, warn


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        prog="uqbench choose",
        description="Tune suitable methods, compare them without the test split, test the winner "
        "once, and store it as OUTPUT_DIR/chosen.",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="OVERRIDE",
        help="as for a run, such as dataset=table dataset.path=FILE dataset.label=COLUMN; "
        "method=A,B names other candidates, and tune.trials=N another budget",
    )
    parser.add_argument(
        "--for",
        dest="goal",
        choices=GOALS,
        default=GOALS[0],
        help="probabilities to rely on (the default), detecting unfamiliar inputs, or deferring "
        "doubtful cases to a person",
    )
    parser.add_argument("--config-dir", metavar="DIR", help="holds your own methods")
    args = parser.parse_intermixed_args(arguments)

    # These import torch, which help need not wait for.
    from uqbench.api.display import ProgressDisplay
    from uqbench.report.render.terminal import show_ranking
    from uqbench.selection.choosing import choose, with_defaults

    overrides = with_defaults(args.overrides, args.goal, args.config_dir)
    plan = make_plan(overrides, sweeps=True, config_dir=args.config_dir)
    require_usable(plan, chooses=True)
    with ProgressDisplay(shows_progress=True) as display:
        chosen = choose(plan, args.goal, display)
    (job,), (outcome,) = chosen.final.jobs, chosen.final.outcomes
    show_ranking(chosen.decision)
    for message in (*chosen.failures, *(outcome.record.warnings if outcome.record else ())):
        warn(message)
    say("")
    headline, *reasons = chosen.record.reasons
    say_wrapped(headline, "bold")
    say_wrapped(" ".join(reasons))
    say(f"\nReport: {chosen.report.page}\nModel:  {job.store.chosen.path}")
    return 0
