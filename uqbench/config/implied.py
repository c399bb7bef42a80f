"""Choices that follow from others. What the command itself says still wins."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import yaml
from omegaconf import OmegaConf

from uqbench.config import CONF
from uqbench.core.options import Config

IMPLYING = ("dataset.text=", "dataset.target=")  # the options that other choices follow from
_VARIANTS = "regression"  # the folder of the methods that have a file for each task
_INPUT_DROPOUT = 0.15  # the backbones' default
PER_METHOD = "for_method"  # a preset's options for single methods


def has_target(config: Any) -> bool:
    return config["dataset"].get("target") is not None


def plain_method(config: Any) -> str:
    """The network that other methods start from, and are compared with."""
    return "gaussian" if has_target(config) else "softmax"


def plain_method_config(config: Config) -> Config:
    """Return the options of that network's method, on which a trainer is tuned."""
    file = CONF / "method" / f"{plain_method(config)}.yaml"
    options = {"error_score": "one_minus_max_prob", **yaml.safe_load(file.read_text("utf-8"))}
    options.pop("search_space", None)
    return options


def implied_choices(config: Any, overrides: Sequence[str]) -> Iterator[str]:
    """`config` has the command's choices and data set options, and Hydra's record of the former."""
    choices = config.hydra.runtime.choices
    is_default = choices.get("backbone") == "mlp" and "backbone=mlp" not in overrides
    if config.dataset.get("text") is not None and is_default:
        yield "backbone=text"
    is_default = choices.get("trainer") == "early_stopping"
    if has_target(config) and is_default and "trainer=early_stopping" not in overrides:
        yield "trainer=regression"
    bases = [word.partition("=")[2] for word in overrides if word.startswith("method.base=")]
    chosen = {"method": choices.get("method"), "method.base": bases[-1] if bases else None}
    for key, name in chosen.items():
        if has_target(config) and (CONF / "method" / _VARIANTS / f"{name}.yaml").is_file():
            yield f"{key}={_VARIANTS}/{name}"


def implied_options(config: Any) -> Iterator[str]:
    """`config` has the implied choices too."""
    if config.hydra.runtime.choices.get("backbone") == "text" and not find_spec("transformers"):
        yield "backbone.name=tfidf"
    if has_target(config) and "method" in config.hydra.runtime.choices:
        if config.method.get("error_score") == "one_minus_max_prob":
            yield "method.error_score=spread"
        if config.backbone.get("input_dropout") == _INPUT_DROPOUT:
            yield "backbone.input_dropout=0.0"  # its noise would swamp a precise target
        if OmegaConf.is_missing(config.dataset, "label"):
            yield "dataset.label=null"
    for name, value in config.get(PER_METHOD, {}).get(config.method.get("name"), {}).items():
        yield f"method.{name}={'null' if value is None else value}"
