"""Tables in the docs that a script rewrites."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fill(page: Path, tables: dict[str, str]) -> None:
    """Replace what lies between the comments <!-- NAME --> and <!-- end -->."""
    text = page.read_text("utf-8")
    for name, new in tables.items():
        block = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        if found := block.search(text):
            text = f"{text[: found.start()]}{new}\n{text[found.end() :]}"
    page.write_text(text, "utf-8")
