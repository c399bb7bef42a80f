"""Compressed files, and archives of one table."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from uqbench.data.readers.images import is_visible
from uqbench.system.errors import UserError, readable
from uqbench.system.memory import require_memory
from uqbench.system.wording import listed

_STREAMS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK = 2**24
_MEMORY_PER_BYTE = 4  # at the least, for any format


@contextmanager
def unpacked(file: Path, is_whole: bool = True) -> Iterator[Path]:
    """The file itself, or a temporary one that has the content and the suffix of what it holds."""
    if file.suffix.lower() not in (*_STREAMS, ".zip", ".tar", ".tgz"):
        yield file
        return
    with TemporaryDirectory() as folder:
        with readable(file, "a compressed table"), ExitStack() as stack:
            name, stream = _only_member(file, stack)
            with (target := Path(folder, "table" + Path(name).suffix)).open("wb") as out:
                while block := stream.read(_BLOCK):
                    out.write(block)
                    need = _MEMORY_PER_BYTE * out.tell() * is_whole
                    require_memory(need, f"Unpacking {file}", "Give it fewer rows or columns.")
        yield target


def _only_member(file: Path, stack: ExitStack) -> tuple[str, IO[bytes]]:
    extract: Callable[[str], Any]
    if file.suffix.lower() == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(file))
        names, extract = [m.filename for m in archive.infolist() if not m.is_dir()], archive.open
    elif {".tar", ".tgz"} & {suffix.lower() for suffix in file.suffixes[-2:]}:
        tape = stack.enter_context(tarfile.TarFile.open(file))
        names, extract = [m.name for m in tape if m.isfile()], tape.extractfile
    else:
        return file.stem, stack.enter_context(_STREAMS[file.suffix.lower()](file))
    names = [name for name in names if all(map(is_visible, Path(name).parts))]
    if len(names) != 1:
        raise UserError(
            f"{file} holds {listed(names) or 'no file'}. Unpack it, and name one table."
        )
    member: Any = extract(names[0])
    return names[0], stack.enter_context(member)
