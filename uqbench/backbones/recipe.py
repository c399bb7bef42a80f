"""What a model's sentence-transformers files say to do around its transformer.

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

# By their flags, in the order that sentence-transformers joins them.
_POOLINGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass
class Recipe:
    """The defaults are for a model without such files."""

    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False
    max_tokens: int | None = None
    poolings: list[str] = field(default_factory=lambda: ["mean"])
    layers: list[tuple[dict[str, Tensor], bool]] = field(default_factory=list)  # True: with tanh
    width: int | None = None  # that the embedding is cut to


def expanded(name: str) -> str:
    return str(folder) if (folder := Path(name).expanduser()).is_dir() else name


def files_in(folder: Path) -> list[Path]:
    """The model's own, without the checkpoints and exports that may lie in other subfolders."""
    with readable(folder / "modules.json", "a list of modules"):
        parts = {"", *(module["path"] for module in _settings(str(folder), "modules.json"))}
    return sorted(file for part in parts for file in (folder / part).glob("*.*") if file.is_file())


def read_recipe(name: str) -> Recipe:
    for file in ("config.json", "tokenizer_config.json"):
        if _settings(name, file).get("auto_map"):
            _refuse(name, f"code of its own (auto_map in {file})")
    if not (modules := _settings(name, "modules.json")):
        return Recipe()
    whole = _settings(name, "config_sentence_transformers.json")
    first = _settings(name, "sentence_bert_config.json")
    recipe = Recipe(
        prompt=(whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "",
        lower_case=bool(first.get("do_lower_case")),
        max_tokens=first.get("max_seq_length"),
        width=whole.get("truncate_dim"),
    )
    for module in modules:
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if not module["type"].startswith("sentence_transformers."):
            _refuse(name, f"code of its own ({module['type']})")
        elif kind in ("Pooling", "Dense"):
            if not (settings := _settings(name, f"{folder}/config.json")):
                raise FileNotFoundError(f"{folder}/config.json")
            if kind == "Dense":
                recipe.layers.append(_dense(name, folder, settings))
            else:
                recipe.poolings = _poolings(name, settings)
                recipe.pools_prompt = settings.get("include_prompt", True)
        elif kind != "Transformer" and (kind != "Normalize" or module is not modules[-1]):
            _refuse(name, f"the module {folder}")
    return recipe


def _poolings(name: str, settings: dict[str, Any]) -> list[str]:
    flags = [key for key in _POOLINGS | settings if key.startswith("pooling_mode_")]
    flagged = [_POOLINGS.get(flag, flag) for flag in flags if settings.get(flag)]
    given = settings.get("pooling_mode") or flagged or "mean"
    poolings = [given] if isinstance(given, str) else given
    if unknown := set(poolings) - set(_POOLINGS.values()):
        _refuse(name, f"the pooling {min(unknown)}")
    return poolings


def _dense(name: str, folder: str, settings: dict[str, Any]) -> tuple[dict[str, Tensor], bool]:
    activation = settings["activation_function"].rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        _refuse(name, f"the activation {activation}")
    if settings.get("use_residual"):
        _refuse(name, "a residual dense layer")
    if file := _file(name, f"{folder}/model.safetensors"):
        state = import_extra("safetensors.torch", "text").load_file(file)
    else:
        state = torch.load(
            str(_file(name, f"{folder}/pytorch_model.bin")), "cpu", weights_only=True
        )
    weights = {key.removeprefix("linear."): value.float() for key, value in state.items()}
    return weights, activation == "Tanh"


def _refuse(name: str, what: str) -> NoReturn:
    raise UserError(f"backbone.name={name} needs {what}, which uqbench does not run. Try another.")


def _settings(name: str, file: str) -> Any:
    found = _file(name, file)
    return json.loads(Path(found).read_text(encoding="utf-8")) if found else {}


def _file(name: str, file: str) -> str | None:
    """None if the model is known not to have it. Without the hub, that may be unknown."""
    if Path(name).is_dir():
        return str(path) if (path := Path(name, file)).is_file() else None
    hub, errors = (import_extra(f"huggingface_hub{part}", "text") for part in ("", ".errors"))
    try:
        return hub.hf_hub_download(name, file)
    except errors.LocalEntryNotFoundError as error:
        # A mirror's 404 lacks the hub's own error code, and so arrives here.
        answer = getattr(error.__cause__, "response", None)
        is_absent = getattr(answer, "status_code", None) == HTTPStatus.NOT_FOUND
        if not is_absent and hub.try_to_load_from_cache(name, file) is None:  # nor on record
            raise ConnectionError(f"{file} is not cached, and the hub is out of reach") from error
    except errors.EntryNotFoundError:
        pass
    return None
