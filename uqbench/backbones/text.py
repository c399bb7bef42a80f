"""A frozen encoder of sentences, with a head or a small network on its embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Le
from torch import nn

from uqbench.backbones import recipe, tfidf, transformer
from uqbench.core.data import Data, Task
from uqbench.core.network import Backbone, Remarks
from uqbench.core.options import Natural, Size
from uqbench.core.texts import TextEncoder
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest, digest_file

TFIDF = "tfidf"


@dataclass(frozen=True, kw_only=True)
class Text(Backbone):
    unhashed = ()  # the name chooses the model, so here it counts

    max_tokens: Size | None
    depth: Annotated[Natural, Le(1024)]
    width: Size

    @property
    def has_stem(self) -> bool:
        return True

    def inspect(self, data: Data) -> Remarks:
        if data.modality != "text":
            raise UserError("backbone=text needs a column of text: add dataset.text=COLUMN.")
        if self.name != TFIDF:
            return Remarks()
        note = (
            "The texts are encoded by TF-IDF. A pretrained encoder, which is the default after pip "
            "install '.[text]', mostly does better."
        )
        return Remarks(notes=(note,))

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        (width,), layers = task.input_shape, nn.Sequential(nn.Flatten())
        for _ in range(self.depth):
            layers.extend([nn.Linear(width, width := self.width), nn.ReLU()])
        return layers, width

    @property
    def fits_stem(self) -> bool:
        return self.name == TFIDF

    def text_encoder_identity(self, training: str) -> Any:
        return self.name, training if self.name == TFIDF else (self.max_tokens, self.fingerprint())

    def text_encoder_state(self, training: Sequence[str]) -> dict[str, Any]:
        if self.name == TFIDF:
            return tfidf.fitted_state(training)
        return transformer.fetched_state(self.name, self.max_tokens)

    def text_encoder(self, state: dict[str, Any]) -> TextEncoder:
        return tfidf.Encoder(state) if self.name == TFIDF else transformer.Encoder(state)

    def fingerprint(self) -> str:
        """A model in a folder counts by its files, and one on the hub by its name."""
        folder = Path(self.name).expanduser()
        if self.name != TFIDF and folder.is_dir():
            return digest([digest_file(file) for file in recipe.files_in(folder)])
        return ""
