"""A Hugging Face encoder, pooled as its sentence-transformers files say, or else by the mean.

A run's encoder is data from anywhere, and sentence-transformers imports the classes that a model's
files name. So its state holds only settings, a tokeniser's JSON and tensors.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from uqbench.backbones.recipe import expanded, read_recipe
from uqbench.core.texts import TextEncoder
from uqbench.runtime.texts import Embedded, by_length
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.progress import progress_bar
from uqbench.system.wording import listed

_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 16384, "mps": 4096}
_NO_LIMIT = 2**31 - 1


def fetched_state(name: str, max_tokens: int | None) -> dict[str, Any]:
    transformers, name = import_extra("transformers", "text"), expanded(name)
    try:
        recipe = read_recipe(name)
        with _quiet(transformers):
            model, loading = transformers.AutoModel.from_pretrained(
                name, trust_remote_code=False, output_loading_info=True
            )
            tokeniser = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        tokeniser_json = _as_json(tokeniser, recipe.lower_case)
    except UserError:
        raise
    except Exception as error:  # the hub's client and each file format have errors of their own
        raise UserError(
            f"backbone.name={name} cannot be loaded ({cause(error)}). Check the name and the "
            "connection, name a folder that holds the model, or set backbone.name=tfidf."
        ) from error
    _require_whole(name, model, loading["missing_keys"], tokeniser)
    encoder, prompt = _encoder_of(model), tokeniser(recipe.prompt)["input_ids"]
    closes = bool(prompt) and prompt[-1] in tokeniser.all_special_ids
    wanted = max_tokens or recipe.max_tokens or tokeniser.model_max_length
    return {
        "config": model.config.to_json_string(use_diff=False),
        "state": {key: value.float() for key, value in encoder.state_dict().items()},
        "tokeniser": tokeniser_json,
        "max_tokens": min(wanted, _positions(encoder)),
        "cut_side": tokeniser.truncation_side,
        "prompt": recipe.prompt,
        "unpooled": len(prompt) - closes if recipe.prompt and not recipe.pools_prompt else 0,
        "poolings": recipe.poolings,
        "layers": recipe.layers,
        "width": recipe.width,
    }


def _as_json(tokeniser: Any, lower_case: bool) -> str:
    backend = tokeniser.backend_tokenizer
    if lower_case:
        normalizers = import_extra("tokenizers", "text").normalizers
        rest = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])
    return backend.to_str()


def _require_whole(name: str, model: Any, missing: Collection[str], tokeniser: Any) -> None:
    """transformers makes up what it cannot find: random weights, and an empty vocabulary."""
    used = set(_encoder_of(model).parameters())
    lacking = [
        key
        for key, weights in model.named_parameters()
        if key in missing and weights in used and not key.startswith("pooler.")
    ]
    if len(tokeniser) <= len(tokeniser.added_tokens_decoder):
        lacking.append("a vocabulary")
    if lacking:
        raise UserError(
            f"The files of backbone.name={name} lack {listed(lacking)}. Fetch the model again, or "
            "try another."
        )


def _positions(encoder: Any) -> int:
    """The most tokens that it can take. RoBERTa's kind counts on from its padding token."""
    count = getattr(encoder.config, "max_position_embeddings", None) or 0
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return count - (0 if padding is None else padding + 1) if count > 0 else _NO_LIMIT


class Pooled(nn.Module):
    """From token ids [N, T] to embeddings of length 1."""

    def __init__(self, saved: dict[str, Any]) -> None:
        super().__init__()
        transformers = import_extra("transformers", "text")
        settings = {
            key: value
            for key, value in json.loads(saved["config"]).items()
            if not (key.startswith("_") or key.endswith(("implementation", "auto_map", "dtype")))
        }
        with _quiet(transformers):
            config = transformers.AutoConfig.for_model(**settings)
            self._model = _encoder_of(
                transformers.AutoModel.from_config(config, trust_remote_code=False)
            )
        self._model.float().eval().load_state_dict(saved["state"])
        self._poolings, self._layers = saved["poolings"], saved["layers"]
        self._unpooled, self._kept = saved.get("unpooled", 0), slice(saved.get("width"))

    def forward(self, ids: Tensor) -> Tensor:
        states = self._model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
        if self._unpooled:
            states = states[:, min(self._unpooled, ids.shape[1] - 1) :]
        ways = {
            "cls": states[:, 0],
            "mean": states.mean(1),
            "max": states.amax(1),
            "lasttoken": states[:, -1],
        }
        pooled = torch.cat([ways[name] for name in self._poolings], dim=1)
        for weights, has_tanh in self._layers:
            pooled = linear(pooled, **{key: tensor.to(pooled) for key, tensor in weights.items()})
            pooled = pooled.tanh() if has_tanh else pooled
        return normalize(pooled[:, self._kept])


class Encoder(TextEncoder):
    def __init__(self, saved: dict[str, Any]) -> None:
        self._network, self._prompt = Pooled(saved).eval(), saved.get("prompt", "")
        self._tokeniser = import_extra("tokenizers", "text").Tokenizer.from_str(saved["tokeniser"])
        self._tokeniser.no_padding()
        self._tokeniser.enable_truncation(
            saved["max_tokens"], direction=saved.get("cut_side", "right")
        )
        self._most = saved["max_tokens"]
        self.parameters = sum(weights.numel() for weights in self._network.parameters())
        self.width = self._network(torch.zeros(1, 2, dtype=torch.long)).shape[1]

    @torch.no_grad()
    def embed(self, texts: list[str], device: Any) -> Embedded:
        self._network.to(device)
        tokens = self._tokeniser.encode_batch([self._prompt + text for text in texts])
        with progress_bar("encoding", len(texts), delay=1) as bar:

            def encode(ids: np.ndarray) -> np.ndarray:
                bar.update(len(ids))
                return self._network(torch.from_numpy(ids).to(device)).numpy(force=True)

            return by_length(tokens, self._most, self.width, _TOKENS_AT_ONCE[device.type], encode)

    def portable(self) -> dict[str, Any]:
        settings = {"prompt": self._prompt, "max_tokens": self._most, "width": self.width}
        return {
            "tokeniser": self._tokeniser.to_str(),
            "network": self._network,
            "settings": settings,
        }


def _encoder_of(model: Any) -> Any:
    return model.get_encoder() if hasattr(model, "decoder") else model


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """It lists each weight of a head that is not used here."""
    logs = transformers.utils.logging
    level, shows_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(level)
        if shows_bars:
            logs.enable_progress_bar()
