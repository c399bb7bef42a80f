"""`uqbench choose [--for GOAL] [--time SECONDS] [--single] [OVERRIDE ...]` builds a model."""

from argparse import ArgumentParser

from uqbench.config.plan import make_plan, require_usable
from uqbench.config.portfolios import with_portfolios
from uqbench.reporting.decisions import GOALS
from uqbench.selection.options import ChooseOptions
from uqbench.system.terminal import say, say_wrapped, warn


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        prog="uqbench choose",
        description="Build the best model for the data, as a blend of several methods, and store "
        "it as OUTPUT_DIR/chosen.",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="OVERRIDE",
        help="as for a run, such as dataset=table dataset.path=FILE dataset.label=COLUMN; "
        "method=A,B names other members, and tune.trials=N tunes each first",
    )
    parser.add_argument(
        "--for",
        dest="goal",
        choices=GOALS,
        default=GOALS[0],
        help="probabilities to rely on (the default), detecting unfamiliar inputs, or deferring "
        "doubtful cases to a person",
    )
    parser.add_argument(
        "--time",
        type=float,
        metavar="SECONDS",
        help="end near this limit, with the members that are fitted by then",
    )
    parser.add_argument(
        "--single", action="store_true", help="keep the best member alone, and try no blend"
    )
    parser.add_argument("--config-dir", metavar="DIR", help="holds your own methods")
    args = parser.parse_intermixed_args(arguments)
    options = ChooseOptions(args.goal, args.single, args.time)

    # These import torch, which help need not wait for.
    from uqbench.api.choosing import choose_and_store
    from uqbench.api.display import ProgressDisplay
    from uqbench.reporting.model_card import describe_subject
    from uqbench.reporting.render.terminal import show_candidates

    overrides = with_portfolios(args.overrides)
    plan = make_plan(overrides, sweeps=True, config_dir=args.config_dir)
    require_usable(plan, chooses=True)
    with ProgressDisplay(shows_progress=True) as display:
        chosen = choose_and_store(plan, options, display)
    (job,), (outcome,) = chosen.final.jobs, chosen.final.outcomes
    assert outcome.record
    show_candidates(chosen.ranking, chosen.record.label)
    topics = chosen.record.topics
    for heading, (_, *details) in topics.items():
        if details:
            say(f"\n{heading}", "bold")
            say_wrapped(" ".join(details), "dim")
    for message in (*chosen.failures, *outcome.record.warnings):
        warn(message)

    # The answer comes last, where the eye rests.
    say(f"\n{describe_subject(outcome.record)}")
    say_wrapped(chosen.record.reasons[0], "bold")
    for first, *_ in topics.values():
        say_wrapped(first, indent="  ")
    say(f"\nReport: {chosen.report.page}\nModel:  {job.store.chosen.path}")
    return 0
