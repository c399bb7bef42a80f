"""The code of a shipped model: a short predict.py, and a copy of `uqbench.runtime` beside it."""

from pathlib import Path

SCRIPT = "predict.py"
PACKAGE = "uqbench_runtime"
_UQBENCH = Path(__file__).parents[2]
# All that the runtime may import from the rest of uqbench.
_SYSTEM_MODULES = ("__init__", "errors", "files", "notice", "wording")


def copy_code(folder: Path) -> None:
    """Write predict.py and the package that it imports into `folder`."""
    modules = [*(_UQBENCH / "runtime").glob("*.py")]
    modules += [_UQBENCH / "system" / f"{name}.py" for name in _SYSTEM_MODULES]
    for module in modules:
        copy = folder / PACKAGE / module.relative_to(_UQBENCH)
        copy.parent.mkdir(parents=True, exist_ok=True)
        # Relative imports keep the copy apart from an installed uqbench, and from other copies.
        source = module.read_text(encoding="utf-8").replace("from uqbench.", "from ..")
        copy.write_text(source, encoding="utf-8")
    (folder / PACKAGE / "__init__.py").touch()
    (folder / SCRIPT).write_bytes(Path(__file__).with_name(f"{SCRIPT}.txt").read_bytes())
