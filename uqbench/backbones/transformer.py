"""A Hugging Face encoder, pooled as its sentence-transformers files say, or else by the mean.

A run's kit is data from anywhere, and sentence-transformers imports the classes that a model's
files name. So the kit holds only settings, a tokeniser's JSON and tensors.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from uqbench.core.texts import Embedded, TextEncoder
from uqbench.system.errors import UserError, cause, import_extra
from uqbench.system.progress import progress_bar

_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 16384, "mps": 4096}
_USUAL_LIMIT = 512
_POOLINGS = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "lasttoken": "lasttoken",
}


def fetched_kit(name: str, max_tokens: int | None) -> dict[str, Any]:
    transformers, name = import_extra("transformers", "text"), _expanded(name)
    try:
        with _quiet(transformers):
            model = transformers.AutoModel.from_pretrained(name, trust_remote_code=False)
            tokeniser = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        tokeniser_json, tail = tokeniser.backend_tokenizer.to_str(), _after_encoder(name)
        usual = (_settings(name, "sentence_bert_config.json") or {}).get("max_seq_length")
    except UserError:
        raise
    except Exception as error:  # the hub's client and each file format have errors of their own
        raise UserError(
            f"backbone.name={name} cannot be loaded ({cause(error)}). Check the name and the "
            "connection, name a folder that holds the model, or set backbone.name=tfidf."
        ) from error
    positions = getattr(model.config, "max_position_embeddings", None) or _USUAL_LIMIT
    limit = min(max_tokens or usual or _USUAL_LIMIT, tokeniser.model_max_length, positions)
    return {
        "config": model.config.to_json_string(use_diff=False),
        "state": {key: value.float() for key, value in _encoder_of(model).state_dict().items()},
        "tokeniser": tokeniser_json,
        "max_tokens": limit,
        **tail,
    }


def _expanded(name: str) -> str:
    return str(folder) if (folder := Path(name).expanduser()).is_dir() else name


def _after_encoder(name: str) -> dict[str, Any]:
    poolings, layers = ["mean"], []
    for module in _settings(name, "modules.json") or ():
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        settings = _settings(name, f"{folder}/config.json") if kind in ("Pooling", "Dense") else {}
        if kind == "Pooling":
            flagged = [
                key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True
            ]
            given = settings.get("pooling_mode") or [_POOLINGS.get(key, key) for key in flagged]
            poolings = [own for own in np.ravel(given).tolist() if own != "include_prompt"]
        elif kind == "Dense":
            kind = settings["activation_function"].rpartition(".")[2]
            layers.append((_dense_weights(name, folder), kind == "Tanh"))
        unknown = {kind, *poolings} - {"Transformer", "Pooling", "Normalize", "Tanh", "Identity"}
        if unknown := unknown - set(_POOLINGS.values()):
            raise UserError(
                f"{name} ends in {min(unknown)}, which uqbench lacks. Try another model."
            )
    return {"poolings": poolings, "layers": layers}


def _dense_weights(name: str, folder: str) -> dict[str, Tensor]:
    if file := _file(name, f"{folder}/model.safetensors"):
        state = import_extra("safetensors.torch", "text").load_file(file)
    else:
        state = torch.load(
            str(_file(name, f"{folder}/pytorch_model.bin")), "cpu", weights_only=True
        )
    return {key.removeprefix("linear."): value.float() for key, value in state.items()}


def _settings(name: str, file: str) -> Any:
    found = _file(name, file)
    return json.loads(Path(found).read_text(encoding="utf-8")) if found else None


def _file(name: str, file: str) -> str | None:
    cached_file = import_extra("transformers.utils", "text").cached_file
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False)


class Encoder(TextEncoder):
    def __init__(self, kit: dict[str, Any]) -> None:
        transformers = import_extra("transformers", "text")
        settings = {
            key: value
            for key, value in json.loads(kit["config"]).items()
            if not (key.startswith("_") or key.endswith(("implementation", "auto_map", "dtype")))
        }
        with _quiet(transformers):
            config = transformers.AutoConfig.for_model(**settings)
            self._model = _encoder_of(
                transformers.AutoModel.from_config(config, trust_remote_code=False)
            )
        self._model.float().eval().load_state_dict(kit["state"])
        self._tokeniser = import_extra("tokenizers", "text").Tokenizer.from_str(kit["tokeniser"])
        self._tokeniser.no_padding()
        self._tokeniser.enable_truncation(kit["max_tokens"])
        self._poolings, self._layers = kit["poolings"], kit["layers"]
        self.parameters = sum(weights.numel() for weights in self._model.parameters())
        self.width = self._pooled(torch.zeros(1, 2, dtype=torch.long)).shape[1]

    @torch.no_grad()
    def embed(self, texts: list[str], device: Any) -> Embedded:
        """A batch holds texts of one length, so that nothing is padded."""
        self._model.to(device)
        tokens, by_length = self._tokeniser.encode_batch(texts), defaultdict(list)
        for row, own in enumerate(tokens):
            by_length[len(own)].append(row)
        by_length.pop(0, None)
        vectors = np.zeros((len(texts), self.width), np.float32)
        with progress_bar("encoding", len(texts), delay=1) as bar:
            for length, rows in by_length.items():
                for start in range(
                    0, len(rows), size := _TOKENS_AT_ONCE[device.type] // length + 1
                ):
                    part = rows[start : start + size]
                    ids = torch.tensor([tokens[row].ids for row in part], device=device)
                    vectors[part] = self._pooled(ids).numpy(force=True)
                    bar.update(len(part))
        return Embedded(vectors, np.array([bool(own.overflowing) for own in tokens]))

    def _pooled(self, ids: Tensor) -> Tensor:
        states = self._model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
        ways = {
            "cls": states[:, 0],
            "mean": states.mean(1),
            "max": states.amax(1),
            "lasttoken": states[:, -1],
        }
        pooled = torch.cat([ways[name] for name in self._poolings], dim=1)
        for weights, has_tanh in self._layers:
            pooled = linear(pooled, **{key: own.to(pooled) for key, own in weights.items()})
            pooled = pooled.tanh() if has_tanh else pooled
        return normalize(pooled)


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
