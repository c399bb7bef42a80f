"""The weights of a frozen encoder, as one cache entry that all runs of an output folder share."""

from collections.abc import Callable, Mapping
from pathlib import Path

from uqbench.engine.cache import CHECKSUM_BYTES, Cache, Entry, opened, read_entry
from uqbench.system.errors import UserError
from uqbench.system.files import link_or_copy
from uqbench.system.sharing import shared

_KIND = "encoders"


class EncoderFile:
    """An encoder's weights, which a run keeps beside model.pt as a hard link to the cache's entry.

    So each run folder is whole by itself: it can be moved or copied, and outlives the cache.
    `content` is the entry's file, or its bytes. A loaded model holds the bytes, since its folder
    may move, and links to `origin` while that file is still there.
    """

    def __init__(self, content: Path | bytes, origin: Path | None = None) -> None:
        self._content = content
        self._origin = content if isinstance(content, Path) else origin
        self.checksum = _read_checksum(content)
        self._fetch_again: Callable[[], object] | None = None  # if `clean` frees the entry

    @staticmethod
    def cached(cache: Cache, key: str, fetch: Callable[[], Mapping[str, object]]) -> "EncoderFile":
        """Return the cache's entry, whose weights are fetched unless it is there and whole."""
        # With force=true, the command's id would go into the entry, and change its checksum.
        cache = cache.without_refresh()

        def verified() -> EncoderFile:
            cache.get(_KIND, key, fetch)
            content = cache.content(_KIND, key)
            assert content is not None
            file = EncoderFile(content)
            if isinstance(content, Path):
                file._fetch_again = verified
            return file

        return shared("encoder file", (repr(cache), key), verified)

    def read(self) -> Entry:
        entry = read_entry(self._present_content())
        if entry is None:
            name = self._origin or "The model's encoder"
            raise UserError(f"{name} is damaged. Copy the run again, or repeat it.")
        return entry

    def save(self, file: Path) -> None:
        """Store the weights, as a hard link where that is possible."""
        self._present_content()
        origin = self._origin
        if origin and origin.is_file() and _read_checksum(origin) == self.checksum:
            link_or_copy(origin, file)
        else:
            file.write_bytes(self._as_bytes())

    def __reduce__(self) -> tuple[type["EncoderFile"], tuple[bytes]]:
        """Pickle the weights themselves, so that the copy needs no file."""
        return EncoderFile, (self._as_bytes(),)

    def _as_bytes(self) -> bytes:
        content = self._present_content()
        return content.read_bytes() if isinstance(content, Path) else content

    def _present_content(self) -> Path | bytes:
        if self._fetch_again and self._origin and not self._origin.is_file():
            self._fetch_again()
        return self._content


def _read_checksum(content: Path | bytes) -> str:
    with opened(content) as stream:
        return stream.read(CHECKSUM_BYTES).hex()
