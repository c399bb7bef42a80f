"""Read what a model's sentence-transformers files say to do around its transformer.

A step that uqbench cannot follow is refused, since leaving it out would give other embeddings.
"""

import json
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from uqbench.system.errors import UserError, import_extra, readable

# In the order in which sentence-transformers joins them.
_POOLING_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_lasttoken": "lasttoken",
}

DenseLayer = tuple[dict[str, Tensor], bool]  # its weight and bias, and whether a tanh follows


@dataclass
class EmbeddingConfig:
    """How a text becomes an embedding. The defaults are for a model without such files."""

    prompt: str = ""  # goes before each text
    pools_prompt: bool = True
    lower_case: bool = False
    max_tokens: int | None = None
    poolings: list[str] = field(default_factory=lambda: ["mean"])
    layers: list[DenseLayer] = field(default_factory=list)  # after the pooling
    width: int | None = None  # the embedding is cut to this many values


def read_embedding_config(model: str) -> EmbeddingConfig:
    """Read the files of a model, which is a folder or a name on the Hugging Face hub."""
    for file in ("config.json", "tokenizer_config.json"):
        if _read_json(model, file).get("auto_map"):
            _refuse(model, f"code of its own (auto_map in {file})")
    modules = _read_json(model, "modules.json")
    if not modules:
        return EmbeddingConfig()
    general = _read_json(model, "config_sentence_transformers.json")
    bert_config = _read_json(model, "sentence_bert_config.json")
    prompts = general.get("prompts") or {}
    config = EmbeddingConfig(
        prompt=prompts.get(general.get("default_prompt_name")) or "",
        lower_case=bool(bert_config.get("do_lower_case")),
        max_tokens=bert_config.get("max_seq_length"),
        width=general.get("truncate_dim"),
    )
    for module in modules:
        if not module["type"].startswith("sentence_transformers."):
            _refuse(model, f"code of its own ({module['type']})")
        kind = module["type"].rpartition(".")[2]
        folder = module["path"]
        if kind == "Pooling":
            config.poolings, config.pools_prompt = _read_pooling(model, folder)
        elif kind == "Dense":
            config.layers.append(_read_dense(model, folder))
        elif kind == "Normalize" and module is modules[-1]:
            pass  # every embedding is normalised in the end
        elif kind != "Transformer":
            _refuse(model, f"the module {folder}")
    return config


def model_files(folder: Path) -> list[Path]:
    """Return the files of a model's modules, without checkpoints or exports in other subfolders."""
    with readable(folder / "modules.json", "a list of modules"):
        subfolders = {"", *(module["path"] for module in _read_json(str(folder), "modules.json"))}
    paths = (path for subfolder in subfolders for path in (folder / subfolder).glob("*.*"))
    return sorted(filter(Path.is_file, paths))


def _read_pooling(model: str, folder: str) -> tuple[list[str], bool]:
    """Return the poolings whose results are joined, and whether they include the prompt."""
    settings = _read_json(model, f"{folder}/config.json", required=True)
    flags = [key for key in _POOLING_BY_FLAG | settings if key.startswith("pooling_mode_")]
    flagged = [_POOLING_BY_FLAG.get(flag, flag) for flag in flags if settings.get(flag)]
    mode = settings.get("pooling_mode") or flagged or "mean"
    poolings = [mode] if isinstance(mode, str) else mode
    if unknown := set(poolings) - set(_POOLING_BY_FLAG.values()):
        _refuse(model, f"the pooling {min(unknown)}")
    return poolings, settings.get("include_prompt", True)


def _read_dense(model: str, folder: str) -> DenseLayer:
    settings = _read_json(model, f"{folder}/config.json", required=True)
    activation = settings["activation_function"].rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        _refuse(model, f"the activation {activation}")
    if settings.get("use_residual"):
        _refuse(model, "a residual dense layer")
    if file := _local_file(model, f"{folder}/model.safetensors"):
        state = import_extra("safetensors.torch", "text").load_file(file)
    else:
        file = _local_file(model, f"{folder}/pytorch_model.bin")
        state = torch.load(str(file), "cpu", weights_only=True)
    weights = {key.removeprefix("linear."): value.float() for key, value in state.items()}
    return weights, activation == "Tanh"


def _refuse(model: str, what: str) -> NoReturn:
    raise UserError(f"backbone.name={model} needs {what}, which uqbench does not run. Try another.")


def _read_json(model: str, file: str, required: bool = False) -> Any:
    """Return the content of one of the model's files. An absent one counts as an empty dict."""
    path = _local_file(model, file)
    content = json.loads(Path(path).read_text(encoding="utf-8")) if path else {}
    if required and not content:
        raise FileNotFoundError(file)
    return content


def _local_file(model: str, file: str) -> str | None:
    """Return the path of one of the model's files, which is downloaded if need be.

    None means that the model has no such file. If that cannot be known offline, it raises.
    """
    if Path(model).is_dir():
        path = Path(model, file)
        return str(path) if path.is_file() else None
    hub = import_extra("huggingface_hub", "text")
    hub_errors = import_extra("huggingface_hub.errors", "text")
    try:
        return hub.hf_hub_download(model, file)
    except hub_errors.LocalEntryNotFoundError as error:
        # A mirror's 404 lacks the hub's own error code, and so arrives here.
        response = getattr(error.__cause__, "response", None)
        is_absent = getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND
        # The hub's cache also records which files are absent.
        if not is_absent and hub.try_to_load_from_cache(model, file) is None:
            raise ConnectionError(f"{file} is not cached, and the hub is out of reach") from error
    except hub_errors.EntryNotFoundError:
        pass
    return None
