"""Load a data set once for the jobs that share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from platformdirs import user_cache_path

from uqbench.core.data import Data, Dataset, Evaluated

_KEPT = 3
_loaded: ContextVar[dict[str, Data]] = ContextVar("loaded")


@contextmanager
def sharing_data() -> Iterator[None]:
    """Within the block, the last few data sets are kept. A later block reads the files again."""
    token = _loaded.set(_loaded.get({}))  # a forked worker keeps those of its parent
    try:
        yield
    finally:
        _loaded.reset(token)


def load_data(dataset: Dataset, data_dir: str | None, evaluate: Evaluated) -> Data:
    key, loaded = repr((dataset, data_dir, evaluate)), _loaded.get({})
    if key not in loaded:
        if len(loaded) == _KEPT:
            del loaded[next(iter(loaded))]
        folder = Path(data_dir).expanduser() if data_dir else user_cache_path("uqbench")
        loaded[key] = dataset.load(folder, evaluate)
    return loaded[key]
