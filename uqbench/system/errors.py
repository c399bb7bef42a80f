from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from uqbench.system.wording import abridged

_LONGEST = 400


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the fix."""


def cause(error: BaseException) -> str:
    """What an exception says, on one line and in whole words, to be quoted in a message."""
    text = str(error)
    if not isinstance(error, UserError):
        text = abridged(f"{type(error).__name__}: {text}", _LONGEST)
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
    """Around a library's parser, each of which has errors of its own."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(
            f"{source} cannot be read as {kind} ({cause(error)}). Save it again."
        ) from error
