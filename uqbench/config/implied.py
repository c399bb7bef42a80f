"""Choices that follow from others. What the command itself says still wins."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import yaml
from omegaconf import DictConfig, OmegaConf

from uqbench.config import CONF
from uqbench.core.options import Config

IMPLYING = ("dataset.text=", "dataset.target=")  # the options that other choices follow from
_VARIANTS = "regression"  # the folder of the methods that have a file for each task
_INPUT_DROPOUT = 0.15  # the backbones' default
PER_METHOD = "for_method"  # a preset's options for single methods


def has_target(config: Config | DictConfig) -> bool:
    return config["dataset"].get("target") is not None


def plain_method(config: Config) -> str:
    """Return the name of the network that other methods start from, and are compared with."""
    return "gaussian" if has_target(config) else "softmax"


def plain_method_config(config: Config) -> Config:
    """Return the options of that network's method, on which a trainer is tuned."""
    file = CONF / "method" / f"{plain_method(config)}.yaml"
    options = {"error_score": "one_minus_max_prob", **yaml.safe_load(file.read_text("utf-8"))}
    options.pop("search_space", None)
    return options


def default_missing_markers() -> list[str]:
    """Return the texts that count as empty cells of a table, unless a command says otherwise."""
    text = (CONF / "dataset" / "table.yaml").read_text("utf-8")
    return yaml.load(text, yaml.CSafeLoader)["missing"]


def implied_choices(config: DictConfig, overrides: Sequence[str]) -> Iterator[str]:
    """Yield the backbone, trainer and method files that follow from the data set's options."""
    choices = config.hydra.runtime.choices

    def has_by_default(group: str, name: str) -> bool:
        return choices.get(group) == name and f"{group}={name}" not in overrides

    if config.dataset.get("text") is not None and has_by_default("backbone", "mlp"):
        yield "backbone=text"
    if not has_target(config):
        return
    if has_by_default("trainer", "early_stopping"):
        yield "trainer=regression"
    bases = [word.partition("=")[2] for word in overrides if word.startswith("method.base=")]
    chosen = {"method": choices.get("method"), "method.base": bases[-1] if bases else None}
    for key, name in chosen.items():
        if (CONF / "method" / _VARIANTS / f"{name}.yaml").is_file():
            yield f"{key}={_VARIANTS}/{name}"


def implied_options(config: DictConfig) -> Iterator[str]:
    """Yield the options that follow from the choices, the implied ones among them."""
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
