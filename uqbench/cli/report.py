"""`uqbench report [OUTPUT_DIR]` prints the leaderboards, and writes them as files."""

from argparse import ArgumentParser
from pathlib import Path

from uqbench.config import SUITE_RESULTS
from uqbench.config.build import build
from uqbench.reporting.metrics import Margins
from uqbench.reporting.render.folder import Report, write_report
from uqbench.reporting.render.latex import Layout
from uqbench.reporting.render.terminal import show_boards
from uqbench.reporting.split_metrics import read_split_metrics
from uqbench.results.store import Store
from uqbench.system.terminal import say, warn


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        prog="uqbench report",
        description="Rank the runs in an output folder, and write its report/ folder: "
        "index.html, the leaderboard as CSV, Markdown and LaTeX, and figures for a paper.",
    )
    parser.add_argument(
        "output_dir", nargs="?", default="outputs", metavar="OUTPUT_DIR", help="default: outputs"
    )
    parser.add_argument(
        "--baseline",
        metavar="NAME",
        help="the method or row that others are tested against (default: softmax, or gaussian)",
    )
    parser.add_argument(
        "--margin",
        action="append",
        default=[],
        metavar="METRIC=VALUE",
        help="the largest gap that still counts as a tie, such as nll=0.02; may be repeated",
    )
    parser.add_argument(
        "--columns",
        default="",
        metavar="A,B",
        help="the metrics of table.tex, such as fpr95 (default: accuracy,nll,ece,auroc; "
        "rmse,nll,crps for a target)",
    )
    parser.add_argument(
        "--spread",
        choices=("interval", "sd"),
        default="interval",
        help="what table.tex gives beside a mean: its 95%% interval, or the standard deviation",
    )
    parser.add_argument(
        "--published",
        action="store_true",
        help="rank your runs on a built-in suite among the results that uqbench comes with",
    )
    args = parser.parse_args(arguments)
    margins = {}
    for argument in args.margin:
        metric, _, value = argument.partition("=")
        margins[metric] = value
    columns = tuple(name for name in args.columns.split(",") if name)
    report = write_report(
        Store(Path(args.output_dir).expanduser()),
        baseline=args.baseline,
        margins=build(Margins, margins, "margins"),
        layout=Layout(columns, args.spread),
        named_margins=list(margins),
        earlier=read_split_metrics(SUITE_RESULTS) if args.published else [],
    )
    show_report(report)
    return 0


def show_report(report: Report) -> None:
    """Print a written report's problems, its leaderboards, and the path of its page."""
    for message in report.survey.problems:
        warn(message)
    show_boards(report.boards, report.rankings)
    say(f"\nReport: {report.page}")
