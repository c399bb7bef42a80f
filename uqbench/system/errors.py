"""The error for a user's mistake, and helpers that turn other errors into one."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from uqbench.system.wording import abridged

_MAX_CAUSE_LENGTH = 400


class UserError(Exception):
    """A mistake that the user can mend. The command shows it as one line, with no traceback.

    Raise it from your own method's `check` to refuse data before any training.

    Args:
        *args: The message, which names the cause and then the fix.

    Example:
        >>> import uqbench
        >>> try:
        ...     uqbench.load("missing_run")
        ... except uqbench.UserError as error:
        ...     print("missing_run" in str(error))
        True
    """


def cause(error: BaseException) -> str:
    """Return what an exception says, on one line and in whole words, for a message to quote."""
    text = str(error)
    if not isinstance(error, UserError):
        text = abridged(f"{type(error).__name__}: {text}", _MAX_CAUSE_LENGTH)
    return " ".join(text.split()).removesuffix(":")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra of uqbench brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs the package {module}: run pip install '.[{extra}]' in uqbench's folder."
        ) from error


@contextmanager
def readable(source: object, kind: str) -> Iterator[None]:
    """Turn whatever a library's parser raises into a `UserError` that names the source."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(
            f"{source} cannot be read as {kind} ({cause(error)}). Save it again."
        ) from error
