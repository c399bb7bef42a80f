"""The check that a model holds no training rows, which are shipped only if the user says so.

A stored run has no data to search its weights for, so a module declares it by an attribute:

- `held_rows` is a phrase that says where it keeps rows, or their features.
- `holds_class_means` is true if it keeps each class's mean, which for a tiny class is a row.
"""

from collections.abc import Iterator

from uqbench.engine.inference import InferenceModule
from uqbench.system.errors import UserError
from uqbench.system.wording import counted

_MIN_CLASS_ROWS = 5  # so that a model of one fold still has three of them


def require_no_rows(model: InferenceModule, title: str) -> None:
    """Refuse a model that holds training rows, and say which of its parts do."""
    parts = list(dict.fromkeys(_parts_with_rows(model)))
    if parts:
        raise UserError(
            f"{title} holds training rows, which whoever has the shipped files could read: "
            f"{'; '.join(parts)}. To ship it with them, add --with-rows, or with_rows=True in "
            "Python. The default model of uqbench choose holds none."
        )


def _parts_with_rows(model: InferenceModule) -> Iterator[str]:
    classes = zip(model.task.class_counts, model.task.class_names, strict=True)
    n_rows, rarest = min(classes, default=(_MIN_CLASS_ROWS, ""))
    for module in model.modules():
        if description := getattr(module, "held_rows", ""):
            yield description
        if getattr(module, "holds_class_means", False) and n_rows < _MIN_CLASS_ROWS:
            yield f"the mean of the class {rarest}, which has only {counted(n_rows, 'row')}"
