"""Loads a data set once for all jobs that share it."""

from pathlib import Path

from platformdirs import user_cache_path

from uqbench.core.data import Data, Evaluated
from uqbench.core.dataset import Dataset
from uqbench.core.splitting import fill_from_out_of_fold
from uqbench.system.errors import UserError, cause
from uqbench.system.sharing import shared

_MOST_KEPT = 3


class DatasetCrashError(Exception):
    """A data set's code, be it ours or a plug-in's, has raised an error that it did not expect."""


# All that loading data can raise. The job that needs those data records it, and others go on.
DATA_ERRORS = (UserError, OSError, MemoryError, DatasetCrashError)


def data_folder(data_dir: str | None) -> Path:
    """Return where downloads and decoded images are kept."""
    return Path(data_dir).expanduser() if data_dir else user_cache_path("uqbench")


def load_data(
    dataset: Dataset,
    data_dir: str | None,
    evaluate: Evaluated,
    out_of_fold: bool = False,
    by: tuple[str, ...] = (),
) -> Data:
    """Read and split a data set, with each example's group in the columns `by`.

    With `out_of_fold`, training rows stand in for the splits that are empty.
    """

    def load() -> Data:
        try:
            data = dataset.load(data_folder(data_dir), evaluate)
        except DATA_ERRORS:
            raise
        except Exception as error:
            raise DatasetCrashError(f"Reading {dataset.name} failed with {cause(error)}") from error
        if by:
            data = dataset.with_groups(data, by)
        if out_of_fold:
            data = fill_from_out_of_fold(data, evaluate)
        if evaluate == "test" and not len(data.splits["test"]):
            raise UserError(
                "There are no test examples. Raise dataset.test, or use method=bag or "
                "method=blend with no score= and no calibrator=. Those two methods score each "
                "training row by a model that has not seen it."
            )
        return data

    return shared("data", repr((dataset, data_dir, evaluate, out_of_fold, by)), load, _MOST_KEPT)
