"""What jobs share while they run, and leave no trace of afterwards."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from uqbench.results.wandb_client import wandb_session
from uqbench.system.sharing import sharing
from uqbench.system.user_code import importing_from


@contextmanager
def session(import_dirs: Iterable[str]) -> Iterator[None]:
    with importing_from(import_dirs), sharing(), wandb_session():
        stream = random.getstate()  # libraries draw their temporary names and ids from it
        try:
            yield
        finally:
            random.setstate(stream)
