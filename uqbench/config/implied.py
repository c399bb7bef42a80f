"""Choices that follow from others. What the command itself says still wins."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

IMPLYING = ("dataset.text=", "dataset.target=")  # the options that other choices follow from
PER_METHOD = "for_method"  # a preset's options for single methods


def implied_choices(config: Any, overrides: Sequence[str]) -> Iterator[str]:
    """`config` has the command's choices and data set options, and Hydra's record of the former."""
    choices = config.hydra.runtime.choices
    is_default = choices.get("backbone") == "mlp" and "backbone=mlp" not in overrides
    if config.dataset.get("text") is not None and is_default:
        yield "backbone=text"


def implied_options(config: Any) -> Iterator[str]:
    """`config` has the implied choices too."""
    if config.hydra.runtime.choices.get("backbone") == "text" and not find_spec("transformers"):
        yield "backbone.name=tfidf"
    for name, value in config.get(PER_METHOD, {}).get(config.method.get("name"), {}).items():
        yield f"method.{name}={'null' if value is None else value}"
