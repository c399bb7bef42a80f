"""What a result's code amounts to: a mark for each module or definition that could alter it.

A module of uqbench has no mark while it matches its entry in vouched.json. Each version lists its
own source there, so an upgrade redoes only what rests on a module whose revision was raised.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from uqbench.system.code.live import digest_live, is_live
from uqbench.system.code.modules import is_library, parse, reached_files

VOUCHED = Path(__file__).with_name("vouched.json")
# They store, check and speak, but compute no weight, prediction or metric.
UNTRACKED = (
    "uqbench.engine.keys",
    "uqbench.metrics.warnings",
    "uqbench.results.folder",
    "uqbench.results.record",
    "uqbench.system.code",
    "uqbench.system.errors",
    "uqbench.system.exports",
    "uqbench.system.files",
    "uqbench.system.format_1",
    "uqbench.system.memory",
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
    modules |= {module for module in used if not is_library(module) and module != "uqbench"}
    for module, file in reached_files(*sorted(modules), leaving_out=UNTRACKED).items():
        source = parse(module, file).digest
        vouched_source, revision = _vouched().get(module, (None, 0))
        if not module.startswith(UNTRACKED) and (source != vouched_source or revision):
            marks[module] = f"revision {revision}" if source == vouched_source else source
    return dict(sorted(marks.items()))


@cache
def _vouched() -> dict[str, Any]:
    return json.loads(VOUCHED.read_text(encoding="utf-8"))
