from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from uqbench.core.data import Data, Evaluated, Preprocessing, Split
from uqbench.core.splitting import hold_out
from uqbench.data.folds import Foldable
from uqbench.data.source import Source


@dataclass(frozen=True, kw_only=True)
class Digits(Source, Foldable):
    """scikit-learn's 1,797 handwritten digits of 8x8 pixels (Alpaydin and Kaynak, UCI)."""

    def read(self, data_dir: Path, evaluate: Evaluated) -> Data:
        rows = np.loadtxt(_embedded_file(), delimiter=",", dtype=np.int64)  # 64 pixels, the label
        images = np.round(rows[:, :-1].reshape(-1, 1, 8, 8) * 255 / 16).astype(np.uint8)
        pool = Split(images, rows[:, -1], np.arange(len(images)))
        pool, names, ood = hold_out(
            pool, tuple("0123456789"), self.holdout, evaluate, self.split_seed
        )
        splits = self.divided(pool, evaluate)
        return Data(splits | ood, names, "image", Preprocessing(scale=(255.0,)))


def _embedded_file() -> Path:
    """Found without importing scikit-learn, which takes over a second."""
    package = find_spec("sklearn")
    assert package is not None
    return Path(str(package.origin)).parent / "datasets" / "data" / "digits.csv.gz"
