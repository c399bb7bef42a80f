"""The search for the rows that a user's model rejects, so that the others still get answers."""

from collections.abc import Callable, Iterator

import numpy as np

from uqbench.system.errors import UserError, cause

# It is called with a row's index and the problem, and either notes them or raises `UserError`.
OnRejection = Callable[[int, str], None]


def answered_rows(
    predict: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, on_rejection: OnRejection
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of the row indices, each with its outputs from `predict`.

    A batch for which `predict` raises is halved, until the rows at fault stand alone.
    """
    if not len(rows):
        return
    try:
        outputs = predict(rows)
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
        yield from answered_rows(predict, half, on_rejection)


def succeeds(function: Callable[..., object], *arguments: object) -> bool:
    """Say whether a user's function takes these arguments, which no library's tags can tell."""
    try:
        function(*arguments)
    except MemoryError:
        raise
    except Exception:  # each library has errors of its own
        return False
    return True
