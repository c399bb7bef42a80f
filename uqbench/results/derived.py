"""Guard results.csv and the report, which are rewritten often, in a folder that others use too.

A file that is as uqbench left it is simply replaced. One that was edited or re-saved is first
copied to replaced/, and someone else's is refused.
"""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from uqbench.system.errors import UserError
from uqbench.system.files import atomic_path
from uqbench.system.fingerprint import digest_file

TABLE = "results.csv"
_HEAD_BYTES = 2**20
_LATEX = r"% Compile this file alone, or \\input it"
# What each file holds in every release, even after a spreadsheet has saved it.
_SIGNATURES = {
    TABLE: r"\A(?=.*\bconfig_id\b)(?=.*\bood_score\b).*\bdata_fingerprint\b",
    "report/leaderboard.csv": r"\A(?=.*\bconfig_id\b)(?=.*\bood_score\b).*\bboard\b",
    "report/overall.csv": r"\A.*\bgoal\W+datasets\W+label\W+rank\b",
    "report/leaderboard.md": r"\A## (?s:.*)\n\| Method \| Seeds \|",
    "report/leaderboard.tex": _LATEX,
    "report/table.tex": _LATEX,
    "report/index.html": "<title>uqbench report</title>",
}
REPORT = [name for name in _SIGNATURES if name != TABLE]  # the report's files of text
_TABLE_START = "dataset,backbone,method,config_id,seed,"


def require_own(root: Path, names: Iterable[str]) -> None:
    """Raise `UserError` if one of these files exists under `root`, and uqbench did not write it."""
    for name in names:
        if (root / name).exists() and not _was_written_by_us(root / name, name):
            raise foreign_file_error(root / name)


def foreign_file_error(path: Path) -> UserError:
    """Return the error for a file or folder of somebody else's that is in the way."""
    return UserError(
        f"uqbench did not write {path}, and would replace it. Move it, or use another output_dir."
    )


def write_locked(file: Path, text: str) -> None:
    """Replace a file atomically. The caller holds the lock that guards it."""
    with atomic_path(file, is_locked=True) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


class Checksums:
    """The checksums of files as uqbench last wrote them. Use it under the lock of the same name."""

    def __init__(self, root: Path, name: str) -> None:
        self._root = root
        self._file = root / ".locks" / f"{name}.json"
        try:
            self._checksums = dict(json.loads(self._file.read_bytes()))
        except (OSError, ValueError, TypeError):
            self._checksums = {}

    def match(self, file: Path) -> bool:
        """Tell whether a file is as uqbench left it."""
        return file.is_file() and self._checksums.get(self._name(file)) == digest_file(file)

    def back_up_if_edited(self, file: Path) -> None:
        """Copy a file that is about to be replaced to replaced/, if somebody has changed it."""
        if file.is_file() and file.stat().st_size and not self.match(file):
            copy = self._root / "replaced" / self._name(file)
            with atomic_path(copy.with_stem(f"{copy.stem}-{digest_file(file)[:12]}")) as partial:
                shutil.copyfile(file, partial)

    def set(self, files: Iterable[Path]) -> None:
        """Record these files as they are now, and forget all others."""
        checksums = {self._name(file): digest_file(file) for file in files}
        self._file.write_text(json.dumps(checksums), encoding="utf-8")

    def _name(self, file: Path) -> str:
        return file.relative_to(self._root).as_posix()


def _was_written_by_us(file: Path, name: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:  # without its zeros, UTF-16 reads as ASCII
        head = stream.read(_HEAD_BYTES).replace(b"\0", b"").decode("latin-1")
    if not head:
        return True
    if name == TABLE and "\n" not in head and _TABLE_START.startswith(head[: len(_TABLE_START)]):
        return True  # it was cut short within its header
    return bool(re.search(_SIGNATURES[name], head))
