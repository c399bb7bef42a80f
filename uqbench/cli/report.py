"""`uqbench report [OUTPUT_DIR]`: leaderboards in the terminal and as files."""

from argparse import ArgumentParser
from pathlib import Path

from uqbench.report.board import DEFAULT_BASELINE
from uqbench.report.render.folder import Report, write_report
from uqbench.report.render.terminal import show_boards
from uqbench.results.store import Store
from uqbench.system.terminal import say, warn


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        prog="uqbench report",
        description="Rank the runs in an output folder, and write its report/ folder: "
        "index.html, and the leaderboard as CSV, Markdown and LaTeX.",
    )
    parser.add_argument(
        "output_dir", nargs="?", default="outputs", metavar="OUTPUT_DIR", help="default: outputs"
    )
    parser.add_argument(
        "--baseline",
        metavar="NAME",
        help=f"the method or row that others are tested against (default: {DEFAULT_BASELINE})",
    )
    args = parser.parse_args(arguments)
    show_report(write_report(Store(Path(args.output_dir).expanduser()), args.baseline))
    return 0


def show_report(report: Report) -> None:
    show_boards(report.boards)
    for message in report.reading.problems:
        warn(message)
    say(f"\nReport: {report.page}")
