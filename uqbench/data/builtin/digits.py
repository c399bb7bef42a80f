"""The default data set, which needs no download."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.splitting import hold_out
from uqbench.data.folds import Foldable
from uqbench.data.source import Source

_WHITE_IN_FILE = 16


@dataclass(frozen=True, kw_only=True)
class Digits(Source, Foldable):
    """scikit-learn's 1,797 handwritten digits of 8x8 pixels (Alpaydin and Kaynak, UCI)."""

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        rows = np.loadtxt(_file_in_scikit_learn(), delimiter=",", dtype=np.int64)
        pixels, labels = rows[:, :-1], rows[:, -1]
        images = np.round(pixels.reshape(-1, 1, 8, 8) * 255 / _WHITE_IN_FILE).astype(np.uint8)
        pool = Split(images, labels, np.arange(len(images)))
        pool, class_names, ood = hold_out(
            pool, tuple("0123456789"), self.holdout, evaluate, self.split_seed
        )
        splits = self.split_pool(pool, evaluate)
        return Data(splits | ood, class_names, "image", Preprocessing(scale=(255.0,)))


def _file_in_scikit_learn() -> Path:
    """Find the file without importing scikit-learn, which takes over a second."""
    package = find_spec("sklearn")
    assert package is not None
    return Path(str(package.origin)).parent / "datasets" / "data" / "digits.csv.gz"
