"""Composes configs from YAML files and overrides, and builds validated objects from them."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed from a wheel; beside it in a checkout.
CONF = (_PACKAGE if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent) / "conf"
SUITE_RESULTS = CONF / "suite" / "results.csv"
