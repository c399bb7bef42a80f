"""The fingerprints that release 951dc97 gave its code, so that its runs and cache stay in use.

It hashed whole files. format_1.json has the hashes of its own; users' files are hashed here as it
hashed them. They apply only while no module of uqbench that a result rests on has a mark.
"""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from uqbench.system.code.marks import Marks
from uqbench.system.code.modules import file_of, is_library, is_own, reached_files
from uqbench.system.fingerprint import digest, digest_file


def applies(marks: Marks) -> bool:
    return not any(map(is_own, marks))


def packages(purpose: str) -> str:
    """The packages behind a run, a network or a stem."""
    return _hashes()["packages"][purpose]


def definitions(kinds: Iterable[type]) -> str:
    hashes: dict[str, str] = {}
    for base in (base for kind in kinds for base in kind.__mro__):
        if is_own(base.__module__):
            # A base class that came later adds nothing, and a new class has a new identity anyway.
            hashes.update(filter(None, [_hashes()["classes"].get(base.__name__)]))
        else:
            hashes[base.__module__] = _module(base.__module__)
    return digest([hashes[module] for module in sorted(hashes)])


def backbone(outside_code: Iterable[Any], fingerprint: str) -> str:
    modules = sorted({getattr(root, "__module__", root) for root in outside_code})
    return digest(list(map(_module, modules)), fingerprint or None) if modules else fingerprint


def _module(name: str) -> str:
    if name in ("abc", "builtins") or (file := file_of(name)) is None:
        return name
    if is_library(name) and file.parent.name == "site-packages":
        return digest_file(file)
    return digest({module: digest_file(each) for module, each in reached_files(name).items()})


@cache
def _hashes() -> dict[str, Any]:
    return json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
