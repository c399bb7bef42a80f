"""The names of classes as the values that the user's labels had."""

import re

import numpy as np

_WHOLE, _FRACTION = re.compile(r"0|-?[1-9]\d{0,17}"), re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


def class_labels(names: tuple[str, ...], is_text: bool) -> np.ndarray:
    """Return the classes in the type that pandas would read, unless they were given as text."""
    if not is_text and {name.lower() for name in names} == {"true", "false"}:
        return np.array([name.lower() == "true" for name in names])
    for pattern, kind in () if is_text else ((_WHOLE, int), (_FRACTION, float)):
        if all(map(pattern.fullmatch, names)):
            return np.array(list(map(kind, names)))
    return np.array(names, object)
