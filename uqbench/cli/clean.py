"""`uqbench clean [OUTPUT_DIR]`: free the cache. It never touches a result."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from uqbench.results.cleaning import cache_entries, files_in, free_cache
from uqbench.results.store import Store
from uqbench.system.errors import UserError
from uqbench.system.terminal import say, show_table
from uqbench.system.wording import counted

_UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        prog="uqbench clean",
        description="Show what the cache and replaced/ hold, and free the cache. No result is "
        "touched, and it is safe beside a running sweep.",
    )
    parser.add_argument(
        "output_dir", nargs="?", default="outputs", metavar="OUTPUT_DIR", help="default: outputs"
    )
    parser.add_argument(
        "--keep",
        type=_bytes,
        default=0,
        metavar="SIZE",
        help="keep this much of what was used last, such as 500MB or 2GB",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="only show the sizes, and what would be freed"
    )
    args = parser.parse_args(arguments)
    store = Store(Path(args.output_dir).expanduser())
    if not any((store.root / name).is_dir() for name in ("runs", ".locks")):
        raise UserError(f"{store.root} is not an output folder. Name the folder that holds runs/.")

    sizes: dict[str, list[int]] = {}
    for entry in cache_entries(store):
        sizes.setdefault(f"cache/{entry.file.parent.name}", []).append(entry.size)
    sizes["replaced"] = [entry.size for entry in files_in(store.root / "replaced")]
    rows = ([name, f"{len(files):,}", _text(sum(files))] for name, files in sizes.items())
    show_table(["folder", "files", "size"], rows)
    freed, in_use = free_cache(store, args.keep, args.dry_run)
    verb = "Would free" if args.dry_run else "Freed"
    spared = f" Kept {counted(in_use, 'file')} in use." if in_use else ""
    say(f"\n{verb} {_text(freed)} of the cache.{spared} Earlier results stay in replaced/.")
    return 0


def _bytes(text: str) -> float:
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", text.upper())):
        raise ArgumentTypeError(f"{text} is not a size such as 500MB or 2GB")
    return float(size[1]) * _UNITS[size[2]]


def _text(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
