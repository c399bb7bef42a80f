"""Ten minutes of damaged tables and checkpoints. Each must give a result or a `UserError`."""

import io
import sys
import time
import traceback
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yaml

from scripts.bench.measure import ROOT
from tests.data.readers.forms import WITH_HEADER, WITHOUT_HEADER
from tests.data.samples import birds
from uqbench import UserError
from uqbench.backbones.checkpoints import match_weights, read_tensors
from uqbench.config.build import build
from uqbench.core.data import Data
from uqbench.core.dataset import Dataset
from uqbench.data.readers.inputs import read_inputs

_SECONDS = 600
_PIECES = [
    *(bytes([own]) for own in b",;\t \n\r\"'#?-.0\0\xff{}[]"),
    *(b"1e999", b"nan", b"kind", b" mm", b"a.png", b"9" * 400, "²٣".encode(), b"\n\n", b"999999"),
]


def damaged(content: bytes, random: Random, keeps_size: bool) -> bytes:
    data = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 5, 20])):
        at = random.randrange(min(len(data), random.choice([60, 600, 10**9])) or 1)
        piece, length = random.choice(_PIECES), random.choice([0, 1, 1, 5, 50, 10**9])
        match random.randrange(4) if not keeps_size else 0:
            case 0:
                data[at : at + 1] = random.randbytes(1)
            case 1 | 2:
                data[at : at + length] = piece
            case 3:
                data = data.replace(random.choice(_PIECES), piece)[:200_000]
    return bytes(data)


def fuzz(folder: Path, seeds: Iterable[int]) -> Counter[str]:
    """How often each ending came. Any but a result or a refusal is printed with its seed."""
    node = yaml.safe_load((ROOT / "conf" / "dataset" / "table.yaml").read_text())
    del node["defaults"]

    @cache
    def loaded(file: Path, label: str) -> Data:
        return build(Dataset, node | {"path": str(file), "label": label}).load(folder, "test")

    def table(file: Path, label: str, whole: Path) -> None:
        """To predict on, and to train on."""
        with suppress(UserError):
            read_inputs(file, loaded(whole, label).task, loaded(whole, label).preprocessing)
        assert np.isfinite(loaded.__wrapped__(file, label).splits["train"].inputs).all()

    def weights(file: Path) -> None:
        network.load_state_dict(match_weights(read_tensors(file), state, "file", "network")[0])

    forms = [(name, write(birds()), "kind") for name, write in WITH_HEADER.items()]
    forms += [(name, write(birds()), "2") for name, write in WITHOUT_HEADER.items()]
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    state, checkpoints = network.state_dict(), []
    for extras in ({}, {"args": Namespace(rate=0.1), "best": np.float64(1)}):
        for is_zip in (True, False):
            saved = {"model": state, **extras}
            torch.save(saved, stream := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
            checkpoints.append(stream.getvalue())

    endings: Counter[str] = Counter()
    for seed in seeds:
        random = Random(seed)
        if seed % 2:
            name, content, label = random.choice(forms)
            (whole := folder / f"whole-{label}-{name}").write_bytes(content)
            (file := folder / name).write_bytes(damaged(content, random, keeps_size=False))
            endings[f"table {_ending(seed, table, file, label, whole)}"] += 1
        else:
            content = damaged(random.choice(checkpoints), random, keeps_size=seed % 8 > 0)
            (file := folder / "weights.pt").write_bytes(content)
            endings[f"weights {_ending(seed, weights, file)}"] += 1
    return endings


def _ending(seed: int, read: Callable[..., None], *arguments: object) -> str:
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            read(*arguments)
    except UserError:
        return "refused"
    except Exception:
        print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
        return "crashed"
    return "read"


def main() -> None:
    end = time.monotonic() + float(sys.argv[1] if sys.argv[1:] else _SECONDS)
    with TemporaryDirectory() as folder:
        endings = fuzz(Path(folder), takewhile(lambda _: time.monotonic() < end, count()))
    print(", ".join(f"{name} {number:,}" for name, number in sorted(endings.items())))
    sys.exit(any(name.endswith("crashed") for name in endings))


if __name__ == "__main__":
    main()
