"""What a result's code amounts to: a mark for each module or definition that could alter it.

A module of uqbench has no mark while it matches its entry in vouched.json. Each version lists its
own source there, so an upgrade redoes only what rests on a module whose revision was raised.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from uqbench.system.code.live import digest_live, is_live
from uqbench.system.code.modules import file_of, is_library, is_own, parse, reached_files

VOUCHED = Path(__file__).with_name("vouched.json")
# They store, check and speak, but compute no weight, prediction or metric.
UNTRACKED = (
    "uqbench.engine.keys",
    "uqbench.metrics.diagnosis",
    "uqbench.metrics.warnings",
    "uqbench.results.folder",
    "uqbench.results.record",
    "uqbench.system.code",
    "uqbench.system.errors",
    "uqbench.system.exports",
    "uqbench.system.files",
    "uqbench.system.format_1",
    "uqbench.system.memory",
    "uqbench.system.progress",
    "uqbench.system.terminal",
    "uqbench.system.wording",
)
Marks = dict[str, str]


def code_marks(*roots: Any) -> Marks:
    """The marks of all that these classes, functions and named modules rest on."""
    marks, modules, used = Marks(), set[str](), set[str]()
    for root in roots:
        if isinstance(root, str):
            modules.add(root)
        elif is_live(root):
            marks[root.__name__], reached = digest_live(root)
            used |= reached
        else:
            modules.add(root.__module__)
            used |= {base.__module__ for base in getattr(root, "__mro__", ())}
    modules |= {
        module
        for module in used
        if (_is_own_module(module) if is_own(module) else not is_library(module))
    }
    files = reached_files(*sorted(modules), leaving_out=UNTRACKED)
    borrowed = (
        name for m, file in files.items() if not is_own(m) for name in parse(m, file).imports
    )
    files |= reached_files(*filter(_is_own_module, borrowed), leaving_out=UNTRACKED)
    for module, file in files.items():
        source = parse(module, file).digest
        vouched_source, revision = _vouched().get(module, (None, 0))
        if not module.startswith(UNTRACKED) and (source != vouched_source or revision):
            marks[module] = f"revision {revision}" if source == vouched_source else source
    return dict(sorted(marks.items()))


def _is_own_module(name: str) -> bool:
    """Not a name in one, nor a package, whose file only passes names on."""
    file = file_of(name) if is_own(name) else None
    return file is not None and file.stem != "__init__"


@cache
def _vouched() -> dict[str, Any]:
    return json.loads(VOUCHED.read_text(encoding="utf-8"))
