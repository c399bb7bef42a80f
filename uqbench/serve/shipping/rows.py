"""Whether a model holds training rows, which then must not leave unless the user says so.

A run has no data to search for, so any module of a model says it of itself, by an attribute:

- `held_rows` is a phrase that says where it keeps rows, or their features.
- `holds_class_means` is true if it keeps each class's mean, which for a tiny class is a row.
"""

from collections.abc import Iterator

from uqbench.engine.saved_model import SavedModel
from uqbench.system.errors import UserError
from uqbench.system.wording import counted

_LEAST_CLASS_ROWS = 5  # so that a model of one fold still has three of them


def require_no_rows(model: SavedModel, title: str) -> None:
    if places := list(dict.fromkeys(_places_with_rows(model))):
        raise UserError(
            f"{title} holds training rows, which whoever has the shipped files could read: "
            f"{'; '.join(places)}. To ship it with them, add --with-rows, or with_rows=True in "
            "Python. The default model of uqbench choose holds none."
        )


def _places_with_rows(model: SavedModel) -> Iterator[str]:
    classes = zip(model.task.class_counts, model.task.class_names, strict=True)
    count, name = min(classes, default=(_LEAST_CLASS_ROWS, ""))
    for module in model.modules():
        if place := getattr(module, "held_rows", ""):
            yield place
        if getattr(module, "holds_class_means", False) and count < _LEAST_CLASS_ROWS:
            yield f"the mean of the class {name}, which has only {counted(count, 'row')}"
