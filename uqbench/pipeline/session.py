"""The state that the jobs of one command share, and leave no trace of afterwards."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from uqbench.results.wandb_client import wandb_session
from uqbench.system.sharing import sharing
from uqbench.system.user_code import importing_from


@contextmanager
def session(import_dirs: Iterable[str], in_worker: bool = False) -> Iterator[None]:
    """Let the block import the user's code from these folders, and read each data set once.

    A worker goes on with its parent's data. Any other session starts afresh, since a method may
    itself call uqbench, on other data with the same options.
    """
    with importing_from(import_dirs), sharing(afresh=not in_worker), wandb_session():
        state = random.getstate()  # libraries draw their temporary names and ids from it
        try:
            yield
        finally:
            random.setstate(state)
