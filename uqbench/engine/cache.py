"""Checksummed files of tensors, shared between processes."""

import hashlib
import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, nn

from uqbench.system.files import atomic_path
from uqbench.system.terminal import warn

Entry = dict[str, Any]
CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class Cache:
    root: Path
    # With force=true, the invocation's id: only entries that it wrote itself are reused.
    refresh: str | None = None

    def get(self, kind: str, key: str, compute: Callable[[], Entry]) -> tuple[Entry, bool]:
        """The entry and whether it was reused. One process computes it while the others wait."""
        file = self.file(kind, key)
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            entry = read_entry(file)
            if entry is not None and self.refresh in (None, entry["refresh"]):
                with suppress(OSError):
                    file.touch()  # `uqbench clean` frees the longest unused first
                return entry, True
            entry = {**compute(), "refresh": self.refresh}
            write_entry(file, entry)
            return entry, False

    def has(self, kind: str, key: str) -> bool:
        return self.file(kind, key).is_file()

    def file(self, kind: str, key: str) -> Path:
        return self.root / kind / f"{key}.bin"


def write_entry(file: Path, entry: Entry) -> None:
    """Call under the entry's lock."""
    content = io.BytesIO()
    torch.save(entry, content)
    with atomic_path(file, is_locked=True) as path, path.open("wb") as stream:
        stream.write(hashlib.sha256(content.getbuffer()).digest())
        stream.write(content.getbuffer())


def read_entry(file: Path) -> Entry | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        checksum, content = stream.read(CHECKSUM_BYTES), stream.read()
    if hashlib.sha256(content).digest() != checksum:
        warn(f"The cache entry {file} is damaged, and is rebuilt.")
        return None
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()}


def load_state(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load a state dict, giving empty placeholders the shape and type that were saved."""
    for name, part in module.named_modules():
        if hasattr(part, "keep_parts"):  # how many it has was decided in fitting
            prefix = f"{name}." if name else ""
            keys = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
            with torch.random.fork_rng(devices=[]):  # new parts draw initial weights
                part.keep_parts([*dict.fromkeys(key.partition(".")[0] for key in keys)])
    for name, tensor in (*module.named_buffers(), *module.named_parameters()):
        if not tensor.numel() and name in state:
            tensor.data = torch.empty_like(state[name], device=tensor.device)
    module.load_state_dict(state)
