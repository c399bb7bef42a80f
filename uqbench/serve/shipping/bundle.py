"""predict.py: the runtime's script as one file, with all that it imports from uqbench."""

import ast
from importlib.util import find_spec
from pathlib import Path

_SCRIPT = "uqbench.runtime.script"
# A service catches the error without knowing uqbench.
_STAND_INS = {"uqbench.system.errors": "UserError = ValueError\n"}


def bundled_script() -> str:
    imports, bodies = dict[str, dict[str, None]](), dict[str, str]()
    docstring = _gather(_SCRIPT, imports, bodies)
    lines = (
        f"from {module} import {', '.join(sorted(names))}" if names else f"import {module}"
        for module, names in imports.items()
    )
    head = "\n".join(sorted(lines, key=lambda line: (line.startswith("from"), line)))
    return "\n\n".join([f'"""{docstring}\n"""', f"{head}\n", *bodies.values()])


def _gather(module: str, imports: dict[str, dict[str, None]], bodies: dict[str, str]) -> str:
    """Add a module after those that it needs, and return its docstring."""
    if module in _STAND_INS:
        bodies[module] = _STAND_INS[module]
        return ""
    spec = find_spec(module)
    assert spec
    source = Path(str(spec.origin)).read_text(encoding="utf-8")
    tree, end = ast.parse(source), 0
    for node in tree.body:
        if isinstance(node, ast.Import):
            imports |= {ast.unparse(alias): {} for alias in node.names}
        elif not isinstance(node, ast.ImportFrom):
            continue
        elif not (origin := str(node.module)).startswith("uqbench."):
            imports.setdefault(origin, {}).update(dict.fromkeys(map(ast.unparse, node.names)))
        elif origin not in bodies:
            _gather(origin, imports, bodies)
        end = node.end_lineno or end
    docstring, code = ast.get_docstring(tree) or "", "\n".join(source.splitlines()[end:])
    bodies[module] = f"# --- {module}: {docstring.splitlines()[0]}\n\n{code.strip()}\n"
    return docstring
