"""`uqbench clean [OUTPUT_DIR]` frees the cache. It never touches a result."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from uqbench.results.cleaning import cache_entries, free_cache, list_files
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
        type=_parse_size,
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

    _show_sizes(store)
    freed = free_cache(store, args.keep, args.dry_run)
    verb = "Would free" if args.dry_run else "Freed"
    sentences = [f"{verb} {_format_size(freed.size)} of the cache."]
    if freed.in_use:
        sentences.append(f"Kept {counted(freed.in_use, 'file')} in use.")
    sentences.append("Earlier results stay in replaced/.")
    say("\n" + " ".join(sentences))
    return 0


def _show_sizes(store: Store) -> None:
    """Print the number and size of the files in each folder of the cache, and in replaced/."""
    sizes: dict[str, list[int]] = {}
    for entry in cache_entries(store):
        sizes.setdefault(f"cache/{entry.file.parent.name}", []).append(entry.size)
    sizes["replaced"] = [entry.size for entry in list_files(store.root / "replaced")]
    rows = ([name, f"{len(files):,}", _format_size(sum(files))] for name, files in sizes.items())
    show_table(["folder", "files", "size"], rows)


def _parse_size(text: str) -> float:
    """Return the bytes in a size such as 500MB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", text.upper())
    if not match:
        raise ArgumentTypeError(f"{text} is not a size such as 500MB or 2GB")
    number, unit = match.groups()
    return float(number) * _UNITS[unit]


def _format_size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
