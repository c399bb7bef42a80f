"""A frozen text encoder ahead of the network. It takes inputs as a split holds them."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.network import Backbone
from uqbench.core.texts import TextEncoder
from uqbench.engine.cache import CHECKSUM_BYTES, opened, read_entry
from uqbench.engine.devices import random_stream
from uqbench.runtime.text_embedding import Embedded, join_with_columns
from uqbench.system.errors import UserError
from uqbench.system.files import link_or_copy

ENCODER_FILE = "encoder.bin"

# The encoder that was built last, by its entry's checksum, since building one takes seconds.
_latest_encoder: dict[bytes, TextEncoder] = {}


class TextStem(nn.Module):
    """A text encoder whose weights are a cache entry, and so no part of the state dict.

    `entry` is that entry's file, or its bytes. The runs of one output folder share the file as a
    hard link. A loaded model holds the bytes, since its folder may move, and links to `origin`
    while that file is still there.
    """

    def __init__(self, backbone: Backbone, entry: Path | bytes, origin: Path | None = None) -> None:
        super().__init__()
        self._backbone = backbone
        self._entry = entry
        self._origin = entry if isinstance(entry, Path) else origin
        checksum = _read_checksum(entry)
        if checksum not in _latest_encoder:
            state = read_entry(entry)
            if state is None:
                name = self._origin or "The text encoder"
                raise UserError(f"{name} is damaged. Copy the run again, or repeat it.")
            _latest_encoder.clear()
            with random_stream(0, torch.device("cpu")):
                _latest_encoder[checksum] = backbone.text_encoder(state)
        self.encoder = _latest_encoder[checksum]
        self.checksum = checksum.hex()

    def forward(self, features: Tensor) -> Tensor:
        """Return the features as they are, since an exported graph starts behind the encoder."""
        return features

    def embed(self, inputs: np.ndarray, device: torch.device) -> Embedded:
        """Return each text's embedding, joined with any other columns of its row."""
        embedded = self.encoder.embed(inputs["text"].tolist(), device)
        return embedded._replace(vectors=join_with_columns(embedded.vectors, inputs))

    def save(self, file: Path) -> None:
        """Store the encoder's weights, as a hard link where that is possible."""
        origin = self._origin
        if origin and origin.is_file() and _read_checksum(origin).hex() == self.checksum:
            link_or_copy(origin, file)
        else:
            file.write_bytes(self._entry_bytes())

    def __reduce__(self) -> tuple[type["TextStem"], tuple[Backbone, bytes]]:
        """Pickle the weights themselves, so that the copy needs no file."""
        return TextStem, (self._backbone, self._entry_bytes())

    def _entry_bytes(self) -> bytes:
        return self._entry.read_bytes() if isinstance(self._entry, Path) else self._entry


def _read_checksum(entry: Path | bytes) -> bytes:
    with opened(entry) as stream:
        return stream.read(CHECKSUM_BYTES)
