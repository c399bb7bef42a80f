"""Finding the rows that a user's model rejects, so that the others still get their answers."""

from collections.abc import Callable, Iterator

import numpy as np

from uqbench.system.errors import UserError, cause

# It takes a row's place and the problem, and either notes them or raises `UserError`.
OnRejection = Callable[[int, str], None]


def answered_rows(
    model: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, on_rejection: OnRejection
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield parts of the rows with the model's outputs. A part that it rejects is halved."""
    if not len(rows):
        return
    try:
        outputs = model(rows)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own
        if len(rows) == 1:
            on_rejection(int(rows[0]), f"the model rejects it ({cause(error)}).")
            return
    else:
        yield rows, outputs
        return
    for half in np.array_split(rows, 2):
        yield from answered_rows(model, half, on_rejection)


def succeeds(function: Callable[..., object], *arguments: object) -> bool:
    """Say whether a user's model takes these arguments. No tag of any library tells that."""
    try:
        function(*arguments)
    except MemoryError:
        raise
    except Exception:
        return False
    return True
