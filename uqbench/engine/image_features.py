"""The features that frozen encoders give a split's images. Each image is encoded only once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from uqbench.core.data import Data, Split
from uqbench.core.image_backbone import ImageBackbone
from uqbench.engine.autocast import has_bfloat16
from uqbench.engine.batches import Scaling, as_tensor
from uqbench.engine.cache import Cache, Entry
from uqbench.engine.devices import clock
from uqbench.engine.image_stem import build_stem
from uqbench.engine.keys import stem_key
from uqbench.engine.rows_cache import by_example
from uqbench.system.progress import progress_bar
from uqbench.system.sharing import shared
from uqbench.system.terminal import say
from uqbench.system.wording import counted

_IMAGES_PER_BATCH = {"cpu": 8, "cuda": 256, "mps": 64}
_MAX_SHARED_ENCODERS = 3
_MAX_SHARED_FEATURES = 12


class FeaturesEntry(TypedDict):
    """An encoder's outputs, as the cache keeps them."""

    features: Tensor  # [N, D]
    seconds: float


def image_features(
    backbone: ImageBackbone, data: Data, split: Split, name: str, cache: Cache, device: torch.device
) -> FeaturesEntry:
    """Return the stem's features of a split, and the seconds that they first took.

    The split's images are like those of `data`, and the user is told of any work by its `name`,
    unless that is empty.
    """
    entries = [_of_part(part, data, split, name, cache, device) for part in backbone.stem_parts]
    return FeaturesEntry(
        features=torch.cat([entry["features"] for entry in entries], dim=1),
        seconds=sum(entry["seconds"] for entry in entries),
    )


def _of_part(
    part: ImageBackbone, data: Data, split: Split, name: str, cache: Cache, device: torch.device
) -> Entry:
    is_automatic = part.stem_precision == "auto"
    is_bfloat16 = has_bfloat16(device) if is_automatic else part.stem_precision == "bf16"
    dtype = torch.bfloat16 if is_bfloat16 else torch.float32
    key = stem_key(part, data, is_bfloat16)

    def build() -> torch.nn.Module:
        return build_stem(part, data.task, part.stem_weights(data.task), device, dtype)

    def compute(rows: np.ndarray) -> FeaturesEntry:
        if name:
            count = counted(len(rows), "input")
            say(f"Computing the frozen features of {name} ({count}) with {part.title}.")
        encoder = shared("image encoders", (key, device), build, _MAX_SHARED_ENCODERS)
        scaling = Scaling(data.preprocessing, device)

        def encode(batch_rows: np.ndarray) -> Tensor:
            return encoder(scaling(as_tensor(split.inputs[batch_rows]))).cpu()

        started = clock(device)
        features = _in_batches(encode, rows, device)
        return FeaturesEntry(features=features, seconds=clock(device) - started)

    contents = (row.tobytes() for row in split.inputs)
    work = partial(by_example, cache, key, contents, compute)
    return shared("features", (repr(cache), key, split.fingerprint), work, _MAX_SHARED_FEATURES)


def _in_batches(
    encode: Callable[[np.ndarray], Tensor], rows: np.ndarray, device: torch.device
) -> Tensor:
    size = _IMAGES_PER_BATCH[device.type]
    batches = np.split(rows, range(size, len(rows), size))
    outputs = []
    with progress_bar("encoding", len(rows)) as bar, _mapped(encode, batches, device) as results:
        for features in results:
            outputs.append(features)
            bar.update(len(features))
    return torch.cat(outputs)


@contextmanager
def _mapped(
    encode: Callable[[np.ndarray], Tensor], batches: Sequence[np.ndarray], device: torch.device
) -> Iterator[Iterator[Tensor]]:
    """Give the batches' features in order. On the CPU, each of torch's threads takes whole batches.

    That is faster than sharing each small product, and does not stall when a core is busy.
    """
    n_threads = torch.get_num_threads()
    if device.type != "cpu" or n_threads == 1:
        yield map(encode, batches)
        return
    torch.set_num_threads(1)  # which new threads take over
    pool = ThreadPoolExecutor(n_threads)
    try:
        yield pool.map(encode, batches)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)
