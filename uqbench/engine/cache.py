"""The cache of trained networks and frozen features, in a folder or in memory."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from filelock import FileLock
from torch import Tensor, nn

from uqbench.system.files import atomic_path
from uqbench.system.terminal import warn

Entry = dict[str, Any]  # tensors and plain data, which torch loads without running any code
EntryT = TypeVar("EntryT", bound=Mapping[str, object])
PrivateEntries = dict[tuple[str, str], bytes]  # by kind and key
CHECKSUM_BYTES = 32


class Cache(ABC):
    """Entries by their kind and key, each kept as checksummed bytes."""

    # With force=true, this is the command's id, and only entries that it wrote itself are reused.
    refresh: str | None = None

    def get(self, kind: str, key: str, compute: Callable[[], EntryT]) -> tuple[EntryT, bool]:
        """Return the entry and whether it was reused. One process computes it, and others wait."""
        with self.lock(kind, key):
            if (entry := self.read(kind, key)) is not None:
                return cast(EntryT, entry), True
            computed = compute()
            self.write(kind, key, computed)
            return computed, False

    def read(self, kind: str, key: str) -> Entry | None:
        """Return the entry, or None if it is absent, damaged or to be refreshed."""
        content = self.content(kind, key)
        entry = None if content is None else read_entry(content)
        if entry is None or self.refresh not in (None, entry["refresh"]):
            return None
        return entry

    def write(self, kind: str, key: str, entry: Mapping[str, object]) -> None:
        """Keep the entry. Call this under its lock."""
        self._keep(kind, key, {**entry, "refresh": self.refresh})

    def private_entries(self) -> PrivateEntries:
        """Return the entries that no other process can see, for a worker to send back."""
        return {}

    def adopt(self, entries: PrivateEntries) -> None:  # noqa: B027
        """Take over the private entries of a worker's copy of this cache."""

    @abstractmethod
    def lock(self, kind: str, key: str) -> AbstractContextManager[object]:
        """Return the lock that keeps other processes from computing the same entry."""

    @abstractmethod
    def content(self, kind: str, key: str) -> Path | bytes | None:
        """Return the entry's file or bytes, as `read_entry` takes them, or None if it is absent."""

    @abstractmethod
    def checkpoint_file(self, key: str) -> Path | None:
        """Return where an unfinished training is saved, or None if it could never be resumed."""

    @abstractmethod
    def without_refresh(self) -> "Cache":
        """Return a view of the same entries that reuses all of them."""

    @abstractmethod
    def _keep(self, kind: str, key: str, entry: Mapping[str, object]) -> None: ...


@dataclass(frozen=True)
class FolderCache(Cache):
    """A file for each entry, shared between processes and commands."""

    root: Path
    refresh: str | None = None

    def lock(self, kind: str, key: str) -> FileLock:
        file = self._file(kind, key)
        file.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(file.with_suffix(".lock"))

    def content(self, kind: str, key: str) -> Path | None:
        file = self._file(kind, key)
        if not file.is_file():
            return None
        with suppress(OSError):
            file.touch()  # `uqbench clean` frees the longest unused first
        return file

    def checkpoint_file(self, key: str) -> Path:
        return self._file("checkpoints", key)

    def without_refresh(self) -> "FolderCache":
        return FolderCache(self.root)

    def _keep(self, kind: str, key: str, entry: Mapping[str, object]) -> None:
        write_entry(self._file(kind, key), entry)

    def _file(self, kind: str, key: str) -> Path:
        return self.root / kind / f"{key}.bin"


@dataclass(frozen=True)
class MemoryCache(Cache):
    """Entries that last as long as this object. As bytes, no caller can change them."""

    entries: PrivateEntries = field(default_factory=dict, repr=False)

    def private_entries(self) -> PrivateEntries:
        return self.entries

    def adopt(self, entries: PrivateEntries) -> None:
        self.entries.update(entries)

    def lock(self, kind: str, key: str) -> AbstractContextManager[None]:
        return nullcontext()

    def content(self, kind: str, key: str) -> bytes | None:
        return self.entries.get((kind, key))

    def checkpoint_file(self, key: str) -> None:
        return None

    def without_refresh(self) -> "MemoryCache":
        return self

    def _keep(self, kind: str, key: str, entry: Mapping[str, object]) -> None:
        self.entries[kind, key] = entry_bytes(entry)


def write_entry(file: Path, entry: Mapping[str, object]) -> None:
    """Write an entry behind its checksum. Call this under the entry's lock."""
    with atomic_path(file, is_locked=True) as path, path.open("wb") as stream:
        stream.writelines(_checksum_and_content(entry))


def entry_bytes(entry: Mapping[str, object]) -> bytes:
    """Return what the entry's file would hold."""
    return b"".join(_checksum_and_content(entry))


def read_entry(source: Path | bytes) -> Entry | None:
    """Return the entry in a file or in bytes, or None if it is absent or damaged."""
    if isinstance(source, Path) and not source.is_file():
        return None
    with opened(source) as stream:
        checksum, content = stream.read(CHECKSUM_BYTES), stream.read()
    if hashlib.sha256(content).digest() != checksum:
        if isinstance(source, Path):
            warn(f"The cache entry {source} is damaged, and is rebuilt.")
        return None
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def opened(source: Path | bytes) -> io.BufferedIOBase:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def _checksum_and_content(entry: Mapping[str, object]) -> tuple[bytes, memoryview]:
    stream = io.BytesIO()
    torch.save(entry, stream)
    return hashlib.sha256(stream.getbuffer()).digest(), stream.getbuffer()


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """Return a copy of a module's state dict, on the CPU."""
    return {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()}


def load_state(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load a state dict, giving empty placeholders the shape and type that were saved."""
    for name, part in module.named_modules():
        if hasattr(part, "restore_children"):  # fitting decided which children it has
            prefix = f"{name}." if name else ""
            keys = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
            with torch.random.fork_rng(devices=[]):  # new parts draw initial weights
                part.restore_children([*dict.fromkeys(key.partition(".")[0] for key in keys)])
    for name, tensor in (*module.named_buffers(), *module.named_parameters()):
        if not tensor.numel() and name in state:
            tensor.data = torch.empty_like(state[name], device=tensor.device)
    module.load_state_dict(state)
