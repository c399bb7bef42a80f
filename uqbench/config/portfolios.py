"""The portfolios that `choose` takes unless the command names its members."""

from collections.abc import Sequence

import yaml

from uqbench.config import CONF
from uqbench.core.options import Config

FOR_VECTORS = "blend"  # tables and texts, and a numeric target behind a frozen encoder
FOR_IMAGE_FEATURES = "blend_features"
FOR_OTHER_INPUTS = "blend_networks"
DEFAULT_PORTFOLIOS = [FOR_VECTORS, FOR_IMAGE_FEATURES, FOR_OTHER_INPUTS]


def with_portfolios(overrides: Sequence[str], has_own_methods: bool = False) -> list[str]:
    """Return the overrides of a sweep over the named members, or else over all portfolios."""
    if has_own_methods or any(word.startswith("method=") for word in overrides):
        return list(overrides)
    return [f"method={','.join(DEFAULT_PORTFOLIOS)}", *overrides]


def backbone_defaults(name: str) -> Config:
    return yaml.safe_load((CONF / "backbone" / f"{name}.yaml").read_text("utf-8"))


def default_blend_config(error_score: str | None) -> Config:
    """Return the options of a blend for named members, none of which is left out for its cost."""
    config = yaml.safe_load((CONF / "method" / f"{FOR_VECTORS}.yaml").read_text("utf-8"))
    del config["defaults"]
    return config | {"error_score": error_score, "members": {}, "widest": {}}
