"""Load a data set once for the jobs that share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from platformdirs import user_cache_path

from uqbench.core.data import Data, Dataset, Evaluated
from uqbench.core.splitting import with_stand_ins
from uqbench.system.errors import UserError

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


def load_data(
    dataset: Dataset,
    data_dir: str | None,
    evaluate: Evaluated,
    out_of_fold: bool = False,
    by: tuple[str, ...] = (),
) -> Data:
    key, loaded = repr((dataset, data_dir, evaluate, out_of_fold, by)), _loaded.get({})
    if key not in loaded:
        if len(loaded) == _KEPT:
            del loaded[next(iter(loaded))]
        folder = Path(data_dir).expanduser() if data_dir else user_cache_path("uqbench")
        data = dataset.load(folder, evaluate)
        data = dataset.with_groups(data, by) if by else data
        data = with_stand_ins(data, evaluate) if out_of_fold else data
        if evaluate == "test" and not len(data.splits["test"]):
            raise UserError(
                "There are no test examples. Raise dataset.test, or use method=bag or "
                "method=blend, which score each training row by a model that has not seen it."
            )
        loaded[key] = data
    return loaded[key]
