"""What the public functions share in taking their arguments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from uqbench.core.dataset import Dataset
from uqbench.data.user.base import UserData
from uqbench.system.errors import UserError, cause

PathName = str | PathLike[str]


def folder_of(config_dir: PathName | None) -> str | None:
    return str(Path(config_dir).expanduser()) if config_dir else None


def with_data(dataset: Dataset, data: object) -> Dataset:
    """Return the data set that reads a caller's DataFrame or arrays in place of its file."""
    assert isinstance(dataset, UserData)
    return replace(dataset, in_memory=data)


def validate_overrides(overrides: Sequence[str]) -> Sequence[str]:
    """Return the overrides, once it is certain that they are texts and no flags."""
    for override in overrides:
        if not isinstance(override, str) or override.startswith("-"):
            raise UserError(
                f"{override!r} is not an override. Give texts such as 'method=ddu,natpn', without "
                "flags. Data, methods and a config folder go in data=, methods= and config_dir=."
            )
    return overrides


@contextmanager
def as_user_errors() -> Iterator[None]:
    """Raise `UserError` for a file that the block cannot read or write."""
    try:
        yield
    except OSError as error:
        raise UserError(cause(error)) from error
