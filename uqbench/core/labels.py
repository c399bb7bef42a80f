"""Turn the names of classes back into the values that the user's labels had."""

import re

import numpy as np

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # which fits int64, and has no leading zero
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


def class_labels(names: tuple[str, ...], is_text: bool) -> np.ndarray:
    """Return the classes in the type that pandas would read, unless they were given as text."""
    if is_text:
        return np.array(names, object)
    if {name.lower() for name in names} == {"true", "false"}:
        return np.array([name.lower() == "true" for name in names])
    if all(map(_INTEGER.fullmatch, names)):
        return np.array([int(name) for name in names])
    if all(map(_DECIMAL.fullmatch, names)):
        return np.array([float(name) for name in names])
    return np.array(names, object)
