"""The files of the public image sets, in torchvision's layout.

torchvision knows their addresses and checksums. We fetch and read them ourselves, since importing
it costs seconds, and it neither locks nor retries a download, nor notices a truncated file.
"""

import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.core.data import Split
from uqbench.data.builtin.downloads import BadFileError, Remote, read_or_download

_TEST_IDS = 1_000_000  # a test example's id is this plus its row
_ARRAY_PARTS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
Arrays = tuple[np.ndarray, np.ndarray]  # images [N, C, H, W] as uint8, and labels [N]


@dataclass(frozen=True)
class Archive:
    name: str  # the class in torchvision.datasets
    parse: Callable[[Path, bool], Arrays]

    def read(self, data_dir: Path, *, train: bool, download: bool, otherwise: str = "") -> Split:
        """`otherwise` is a further way out, for the message if the files cannot be had."""
        fix = f"Put {self.name}'s file there, or set data_dir to a folder that has it.{otherwise}"
        parse, remotes = partial(self.parse, data_dir, train), partial(self._remotes, train)
        images, labels = read_or_download(self.name, parse, remotes, data_dir, download, fix)
        first_id = 0 if train else _TEST_IDS
        return Split(images, labels.astype(np.int64), first_id + np.arange(len(labels)))

    def _remotes(self, train: bool) -> dict[str, Remote]:
        """By their places in the data folder."""
        from torchvision import datasets

        known = getattr(datasets, self.name)
        if hasattr(known, "mirrors"):
            return {
                f"{self.name}/raw/{name}": Remote(
                    [url + name for url in known.mirrors], f"md5:{md5}"
                )
                for name, md5 in known.resources
            }
        if hasattr(known, "split_list"):
            url, name, md5 = known.split_list["train" if train else "test"]
            return {name: Remote([url], f"md5:{md5}")}
        return {known.filename: Remote([known.url], f"md5:{known.tgz_md5}")}


@contextmanager
def _parsing(file: Path) -> Iterator[Path]:
    try:
        yield file
    except MemoryError:
        raise
    except Exception as error:  # each format's parser has errors of its own
        raise BadFileError(file) from error


def _idx(file: Path) -> np.ndarray:
    content = np.fromfile(file, np.uint8)
    header = 4 + 4 * int(content[3])
    return content[header:].reshape(content[4:header].view(">u4"))


def _mnist(name: str) -> Archive:
    def parse(data_dir: Path, train: bool) -> Arrays:
        stem = data_dir / name / "raw" / ("train" if train else "t10k")
        with _parsing(Path(f"{stem}-images-idx3-ubyte")) as file:
            images = _idx(file)[:, None, :, :]
        with _parsing(Path(f"{stem}-labels-idx1-ubyte")) as file:
            return images, _idx(file).reshape(len(images))

    return Archive(name, parse)


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR's files are pickles. This one builds arrays and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.split(".")[0] == "numpy" and name in _ARRAY_PARTS
        if is_numpy or (module, name) == ("_codecs", "encode"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"{module}.{name}")


def _cifar(name: str, folder: str, files: dict[bool, list[str]], label_key: str) -> Archive:
    def parse(data_dir: Path, train: bool) -> Arrays:
        images, labels = [], []
        for batch in files[train]:
            with _parsing(data_dir / folder / batch) as file:
                content = _ArrayUnpickler(io.BytesIO(file.read_bytes()), encoding="latin1").load()
                labels.append(np.array(content[label_key]))
                images.append(content["data"].reshape(len(labels[-1]), 3, 32, 32))
        return np.concatenate(images), np.concatenate(labels)

    return Archive(name, parse)


def _svhn(data_dir: Path, train: bool) -> Arrays:
    from scipy.io import loadmat

    with _parsing(data_dir / f"{'train' if train else 'test'}_32x32.mat") as file:
        content = loadmat(file)
        return np.ascontiguousarray(content["X"].transpose(3, 2, 0, 1)), content["y"][:, 0] % 10


MNIST = _mnist("MNIST")
FASHION_MNIST = _mnist("FashionMNIST")
CIFAR10 = _cifar(
    "CIFAR10",
    "cifar-10-batches-py",
    {True: [f"data_batch_{number}" for number in range(1, 6)], False: ["test_batch"]},
    "labels",
)
CIFAR100 = _cifar("CIFAR100", "cifar-100-python", {True: ["train"], False: ["test"]}, "fine_labels")
SVHN = Archive("SVHN", _svhn)
