"""A frozen text encoder ahead of the network. It takes inputs as a split holds them."""

import numpy as np
import torch
from torch import Tensor, nn

from uqbench.core.network import Backbone
from uqbench.core.texts import TextEncoder
from uqbench.engine.devices import random_stream
from uqbench.engine.encoder_file import EncoderFile
from uqbench.runtime.text_embedding import Embedded, join_with_columns

# The encoder that was built last, by its file's checksum, since building one takes seconds.
_latest_encoder: dict[str, TextEncoder] = {}


class TextStem(nn.Module):
    """A text encoder whose weights are in `file`, and so no part of the state dict."""

    def __init__(self, backbone: Backbone, file: EncoderFile) -> None:
        super().__init__()
        self._backbone = backbone
        self.file = file
        if file.checksum not in _latest_encoder:
            state = file.read()
            _latest_encoder.clear()
            with random_stream(0, torch.device("cpu")):
                _latest_encoder[file.checksum] = backbone.text_encoder(state)
        self.encoder = _latest_encoder[file.checksum]

    @property
    def n_weights(self) -> int:
        return self.encoder.parameters

    def forward(self, features: Tensor) -> Tensor:
        """Return the features as they are, since an exported graph starts behind the encoder."""
        return features

    def embed(self, inputs: np.ndarray, device: torch.device) -> Embedded:
        """Return each text's embedding, joined with any other columns of its row."""
        embedded = self.encoder.embed(inputs["text"].tolist(), device)
        return embedded._replace(vectors=join_with_columns(embedded.vectors, inputs))

    def __reduce__(self) -> tuple[type["TextStem"], tuple[Backbone, EncoderFile]]:
        return TextStem, (self._backbone, self.file)
