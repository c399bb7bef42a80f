"""A frozen encoder of sentences, with a head or a small network on its embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, cast

from annotated_types import Le
from torch import nn

from uqbench.backbones.embedding_config import model_files
from uqbench.backbones.tfidf import TfIdfEncoder, TfIdfState, fit_tfidf
from uqbench.backbones.transformer import TransformerEncoder, TransformerState, fetch_transformer
from uqbench.core.data import Data, Task
from uqbench.core.network import Backbone, Remarks
from uqbench.core.options import Natural, Size
from uqbench.core.texts import TextEncoder
from uqbench.system.errors import UserError
from uqbench.system.fingerprint import digest, digest_file
from uqbench.system.notice import Notice

TFIDF = "tfidf"


@dataclass(frozen=True, kw_only=True)
class Text(Backbone):
    """`depth` hidden layers on the embeddings of `name`: tfidf, a model on the hub, or a folder."""

    unhashed = ()  # the name chooses the model, so here it counts

    max_tokens: Size | None
    depth: Annotated[Natural, Le(1024)]
    width: Size

    @property
    def has_stem(self) -> bool:
        return True

    @property
    def fits_stem(self) -> bool:
        return self.name == TFIDF

    def inspect(self, data: Data) -> Remarks:
        if data.modality != "text":
            raise UserError("backbone=text needs a column of text: add dataset.text=COLUMN.")
        if self.name != TFIDF:
            return Remarks()
        note = Notice(
            "tfidf",
            "The texts are encoded by TF-IDF. A pretrained encoder, which is the default after pip "
            "install '.[text]', mostly does better.",
        )
        return Remarks(notes=(note,))

    def encoder(self, task: Task) -> tuple[nn.Module, int]:
        (n_features,) = task.input_shape
        layers = nn.Sequential(nn.Flatten())
        for _ in range(self.depth):
            layers.extend([nn.Linear(n_features, self.width), nn.ReLU()])
            n_features = self.width
        return layers, n_features

    def text_encoder_identity(self, texts_digest: str) -> object:
        if self.name == TFIDF:
            return self.name, texts_digest
        return self.name, (self.max_tokens, self.fingerprint())

    def text_encoder_state(self, training_texts: Sequence[str]) -> TfIdfState | TransformerState:
        if self.name == TFIDF:
            return fit_tfidf(training_texts)
        return fetch_transformer(self.name, self.max_tokens)

    def text_encoder(self, state: Mapping[str, object]) -> TextEncoder:
        if self.name == TFIDF:
            return TfIdfEncoder(cast(TfIdfState, state))
        return TransformerEncoder(cast(TransformerState, state))

    def fingerprint(self) -> str:
        """Return a hash of a model in a folder. One on the hub counts by its name alone."""
        folder = Path(self.name).expanduser()
        if self.name != TFIDF and folder.is_dir():
            return digest([digest_file(file) for file in model_files(folder)])
        return ""
