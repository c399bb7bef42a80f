"""A frozen text encoder ahead of the network. It takes inputs as a split holds them."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import nn

from uqbench.core.network import Backbone
from uqbench.core.texts import Embedded, TextEncoder
from uqbench.engine.cache import CHECKSUM_BYTES, read_entry
from uqbench.engine.devices import random_stream
from uqbench.system.errors import UserError
from uqbench.system.files import link_or_copy

ENCODER_FILE = "encoder.bin"

_last: dict[bytes, TextEncoder] = {}  # by its file's checksum, since building one takes seconds


class TextStem(nn.Module):
    """Its weights are in a file of their own, which the runs of one output folder share."""

    def __init__(self, backbone: Backbone, file: Path) -> None:
        super().__init__()
        self._file = file
        with file.open("rb") as stream:
            checksum = stream.read(CHECKSUM_BYTES)
        if checksum not in _last:
            if (entry := read_entry(file)) is None:
                raise UserError(f"{file} is damaged. Copy the run again, or repeat it.")
            _last.clear()
            with random_stream(0, torch.device("cpu")):
                _last[checksum] = backbone.text_encoder(entry)
        self.encoder, self.checksum = _last[checksum], checksum.hex()

    def joined(self, vectors: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """At the scale of standardised columns, and beside them."""
        scaled = vectors * np.float32(math.sqrt(self.encoder.width))
        return np.hstack([scaled, inputs["columns"]], dtype=np.float32)

    def embed(self, inputs: np.ndarray, device: torch.device) -> Embedded:
        found = self.encoder.embed(inputs["text"].tolist(), device)
        return found._replace(vectors=self.joined(found.vectors, inputs))

    def save_beside(self, model_file: Path) -> None:
        link_or_copy(self._file, model_file.with_name(ENCODER_FILE))


def about_cut_texts(count: int, among: str) -> str:
    return (
        f"{count:,} of {among} are longer than the encoder takes, so only their beginnings are "
        "read. backbone.max_tokens raises that limit, up to the model's own."
    )
