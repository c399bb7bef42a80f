import textwrap
from importlib import import_module
from types import ModuleType

_LONGEST = 300


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the fix."""


def cause(error: BaseException) -> str:
    """What an exception says, on one line and in whole words, to be quoted in a message."""
    text = str(error)
    if not isinstance(error, UserError):
        text = textwrap.shorten(f"{type(error).__name__}: {text}", _LONGEST, placeholder=" ...")
    return " ".join(text.split()).removesuffix(":")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra of uqbench brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs the package {module}: run pip install '.[{extra}]' in uqbench's folder."
        ) from error
