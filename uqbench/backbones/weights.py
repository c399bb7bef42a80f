from pathlib import Path

from uqbench.system.errors import UserError


def weights_file(option: str | None) -> Path:
    """The file that backbone.weights names."""
    if not (file := Path(str(option)).expanduser()).is_file():
        raise UserError(f"backbone.weights={option} is not a file.")
    return file
