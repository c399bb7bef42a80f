"""A Hugging Face text encoder, pooled as its sentence-transformers files say, or else by the mean.

A stored run may come from anywhere, and sentence-transformers imports the classes that a model's
files name. So the state that a run keeps holds only settings, a tokeniser's JSON and tensors.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from uqbench.backbones.embedding_config import DenseLayer, EmbeddingConfig, read_embedding_config
from uqbench.core.texts import PortableEncoder, TextEncoder
from uqbench.runtime.text_embedding import Embedded, embed_by_length
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.progress import progress_bar
from uqbench.system.wording import listed

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

_TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 16384, "mps": 4096}
_NO_LIMIT = 2**31 - 1


class TransformerState(TypedDict):
    """All that a `TransformerEncoder` is built from. Early releases stored fewer keys."""

    config: str  # the model's config.json
    state: dict[str, Tensor]
    tokeniser: str  # its tokenizer.json
    max_tokens: int
    poolings: list[str]
    layers: list[DenseLayer]
    cut_side: NotRequired[str]  # where a long text loses its tokens
    prompt: NotRequired[str]
    unpooled: NotRequired[int]  # how many leading tokens (the prompt's) the pooling leaves out
    width: NotRequired[int | None]


def fetch_transformer(name: str, max_tokens: int | None) -> TransformerState:
    """Load a model from a folder or from the hub, and return it as plain data and tensors."""
    transformers = import_extra("transformers", "text")
    if Path(name).expanduser().is_dir():
        name = str(Path(name).expanduser())
    try:
        embedding = read_embedding_config(name)
        with _quiet(transformers):
            model, loading = transformers.AutoModel.from_pretrained(
                name, trust_remote_code=False, output_loading_info=True
            )
            tokeniser = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        tokeniser_json = _as_json(tokeniser, embedding.lower_case)
    except UserError:
        raise
    except Exception as error:  # the hub's client and each file format have errors of their own
        raise UserError(
            f"backbone.name={name} cannot be loaded ({cause(error)}). Check the name and the "
            "connection, name a folder that holds the model, or set backbone.name=tfidf."
        ) from error
    _require_complete(name, model, loading["missing_keys"], tokeniser)
    encoder = _without_decoder(model)
    max_tokens = max_tokens or embedding.max_tokens or tokeniser.model_max_length
    return TransformerState(
        config=model.config.to_json_string(use_diff=False),
        state={key: value.float() for key, value in encoder.state_dict().items()},
        tokeniser=tokeniser_json,
        max_tokens=min(max_tokens, _max_positions(encoder)),
        cut_side=tokeniser.truncation_side,
        prompt=embedding.prompt,
        unpooled=_unpooled_tokens(tokeniser, embedding),
        poolings=embedding.poolings,
        layers=embedding.layers,
        width=embedding.width,
    )


def _as_json(tokeniser: "PreTrainedTokenizerFast", lower_case: bool) -> str:
    backend = tokeniser.backend_tokenizer
    if lower_case:
        normalizers = import_extra("tokenizers", "text").normalizers
        steps = [normalizers.Lowercase()]
        if backend.normalizer is not None:
            steps.append(backend.normalizer)
        backend.normalizer = normalizers.Sequence(steps)
    return backend.to_str()


def _unpooled_tokens(tokeniser: "PreTrainedTokenizerFast", embedding: EmbeddingConfig) -> int:
    """Return how many leading tokens belong to a prompt that the pooling leaves out."""
    if embedding.pools_prompt or not embedding.prompt:
        return 0
    ids = tokeniser(embedding.prompt)["input_ids"]
    if ids and ids[-1] in tokeniser.all_special_ids:  # this one will follow the text
        return len(ids) - 1
    return len(ids)


def _require_complete(
    name: str,
    model: "PreTrainedModel",
    missing_keys: Collection[str],
    tokeniser: "PreTrainedTokenizerFast",
) -> None:
    """Refuse a model for which transformers has made up random weights or an empty vocabulary."""
    used = set(_without_decoder(model).parameters())
    lacking = [
        key
        for key, weights in model.named_parameters()
        if key in missing_keys and weights in used and not key.startswith("pooler.")
    ]
    if len(tokeniser) <= len(tokeniser.added_tokens_decoder):
        lacking.append("a vocabulary")
    if lacking:
        raise UserError(
            f"The files of backbone.name={name} lack {listed(lacking)}. Fetch the model again, or "
            "try another."
        )


def _max_positions(encoder: "PreTrainedModel") -> int:
    """Return the most tokens that an encoder can take."""
    n_positions = getattr(encoder.config, "max_position_embeddings", None) or 0
    if n_positions <= 0:
        return _NO_LIMIT
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(table, "padding_idx", None)
    if padding_index is None:
        return n_positions
    return n_positions - padding_index - 1  # RoBERTa's kind counts on from its padding token


class PooledTransformer(nn.Module):
    """A transformer with its pooling, which turns token ids [N, T] into embeddings of length 1."""

    def __init__(self, state: TransformerState) -> None:
        super().__init__()
        transformers = import_extra("transformers", "text")
        # The keys that are left out could make transformers import or download code.
        settings = {
            key: value
            for key, value in json.loads(state["config"]).items()
            if not (key.startswith("_") or key.endswith(("implementation", "auto_map", "dtype")))
        }
        with _quiet(transformers):
            config = transformers.AutoConfig.for_model(**settings)
            model = transformers.AutoModel.from_config(config, trust_remote_code=False)
            self._model = _without_decoder(model)
        self._model.float().eval().load_state_dict(state["state"])
        self._poolings = state["poolings"]
        self._layers = state["layers"]
        self._unpooled = state.get("unpooled", 0)
        self._width = state.get("width")

    def forward(self, ids: Tensor) -> Tensor:
        hidden = self._model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
        if self._unpooled:
            hidden = hidden[:, min(self._unpooled, ids.shape[1] - 1) :]
        by_pooling = {
            "cls": hidden[:, 0],
            "mean": hidden.mean(1),
            "max": hidden.amax(1),
            "lasttoken": hidden[:, -1],
        }
        pooled = torch.cat([by_pooling[name] for name in self._poolings], dim=1)
        for weights, has_tanh in self._layers:
            pooled = linear(pooled, **{key: tensor.to(pooled) for key, tensor in weights.items()})
            if has_tanh:
                pooled = pooled.tanh()
        return normalize(pooled[:, : self._width])


class TransformerEncoder(TextEncoder):
    """A frozen transformer behind its tokeniser."""

    def __init__(self, state: TransformerState) -> None:
        self._network = PooledTransformer(state).eval()
        self._prompt = state.get("prompt", "")
        self._max_tokens = state["max_tokens"]
        self._tokeniser = import_extra("tokenizers", "text").Tokenizer.from_str(state["tokeniser"])
        self._tokeniser.no_padding()
        self._tokeniser.enable_truncation(
            self._max_tokens, direction=state.get("cut_side", "right")
        )
        self.parameters = sum(weights.numel() for weights in self._network.parameters())
        self.width = self._network(torch.zeros(1, 2, dtype=torch.long)).shape[1]

    @torch.no_grad()
    def embed(self, texts: list[str], device: torch.device) -> Embedded:
        self._network.to(device)
        tokens = self._tokeniser.encode_batch([self._prompt + text for text in texts])
        with progress_bar("encoding", len(texts), delay=1) as bar:

            def encode(ids: np.ndarray) -> np.ndarray:
                bar.update(len(ids))
                return self._network(torch.from_numpy(ids).to(device)).numpy(force=True)

            batch_tokens = _TOKENS_PER_BATCH[device.type]
            return embed_by_length(tokens, self._max_tokens, self.width, batch_tokens, encode)

    def portable(self) -> PortableEncoder:
        return {
            "tokeniser": self._tokeniser.to_str(),
            "network": self._network,
            "settings": {
                "prompt": self._prompt,
                "max_tokens": self._max_tokens,
                "width": self.width,
            },
        }


def _without_decoder(model: "PreTrainedModel") -> "PreTrainedModel":
    return model.get_encoder() if hasattr(model, "decoder") else model


@contextmanager
def _quiet(transformers: ModuleType) -> Iterator[None]:
    """Silence transformers, which would list each weight of a head that is not used here."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    showed_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if showed_bars:
            logging.enable_progress_bar()
