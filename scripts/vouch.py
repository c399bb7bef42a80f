"""Declare what the edits since the last call did to results: python -m scripts.vouch

Users keep their runs and trained networks across every edit that is vouched for as changing no
weight, prediction or metric. Run tests/release first: it trains stored configs again.
"""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path

from uqbench.system.code.marks import UNTRACKED, VOUCHED
from uqbench.system.code.modules import parse, reached_files

_PACKAGE = Path(__file__).resolve().parents[1] / "uqbench"


def tracked_sources() -> dict[str, str]:
    roots = ["uqbench.pipeline.runner"] + [
        f"uqbench.{package.replace('/', '.')}.{file.stem}"
        for package in ("methods", "methods/regression", "backbones", "core")
        for file in (_PACKAGE / package).glob("[!_]*.py")
    ]
    files = reached_files(*roots, leaving_out=UNTRACKED)
    return {module: parse(module, files[module]).digest for module in sorted(files)}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--same", action="store_true", help="the other edits change no result")
    parser.add_argument(
        "--changed", nargs="+", default=[], metavar="MODULE", help="these change a stored config's"
    )
    args = parser.parse_args()
    vouched, sources = json.loads(VOUCHED.read_text()), tracked_sources()
    edited = {name for name, source in sources.items() if vouched.get(name, [""])[0] != source}
    if unknown := set(args.changed) - edited:
        sys.exit(f"Not edited: {', '.join(sorted(unknown))}")
    if (open_ := edited - set(args.changed)) and not args.same:
        sys.exit("Name each under --changed, or add --same:\n  " + "\n  ".join(sorted(open_)))
    revisions = {name: revision for name, (_, revision) in vouched.items()}
    if lost := [name for name, revision in revisions.items() if revision and name not in sources]:
        sys.exit(f"Give the revision of {', '.join(lost)} to the module that took its code.")
    lines = (
        f'  "{name}": ["{source}", {revisions.get(name, 0) + (name in args.changed)}]'
        for name, source in sources.items()
    )
    VOUCHED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
