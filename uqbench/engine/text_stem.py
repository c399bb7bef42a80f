"""A frozen text encoder ahead of the network. It takes inputs as a split holds them."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.network import Backbone
from uqbench.core.texts import TextEncoder
from uqbench.engine.cache import CHECKSUM_BYTES, opened, read_entry
from uqbench.engine.devices import random_stream
from uqbench.runtime.texts import Embedded, beside_columns
from uqbench.system.errors import UserError
from uqbench.system.files import link_or_copy

ENCODER_FILE = "encoder.bin"

_last: dict[bytes, TextEncoder] = {}  # by its file's checksum, since building one takes seconds


class TextStem(nn.Module):
    """Its weights are in a file of their own, which the runs of one output folder share."""

    def __init__(self, backbone: Backbone, source: Path | bytes) -> None:
        super().__init__()
        self._source = source
        with opened(source) as stream:
            checksum = stream.read(CHECKSUM_BYTES)
        if checksum not in _last:
            if (entry := read_entry(source)) is None:
                raise UserError(f"{source!s} is damaged. Copy the run again, or repeat it.")
            _last.clear()
            with random_stream(0, torch.device("cpu")):
                _last[checksum] = backbone.text_encoder(entry)
        self.encoder, self.checksum = _last[checksum], checksum.hex()

    def forward(self, features: Tensor) -> Tensor:
        """An exported graph starts behind the encoder."""
        return features

    def embed(self, inputs: np.ndarray, device: torch.device) -> Embedded:
        found = self.encoder.embed(inputs["text"].tolist(), device)
        return found._replace(vectors=beside_columns(found.vectors, inputs))

    def save_beside(self, model_file: Path) -> None:
        if isinstance(self._source, Path):
            link_or_copy(self._source, model_file.with_name(ENCODER_FILE))
        else:
            model_file.with_name(ENCODER_FILE).write_bytes(self._source)
