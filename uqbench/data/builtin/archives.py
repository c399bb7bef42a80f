"""The files of the public image sets, in torchvision's layout.

torchvision knows their addresses and checksums. We fetch and read them ourselves, since importing
it costs seconds, and it neither locks nor retries a download, nor notices a truncated file.
"""

import io
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from uqbench.core.data import Split
from uqbench.data.builtin.downloads import BadFileError, Remote, read_or_download

_FIRST_TEST_ID = 1_000_000
_ARRAY_CONSTRUCTORS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")

LabelledImages = tuple[np.ndarray, np.ndarray]  # images [N, C, H, W] as uint8, and labels [N]


@dataclass(frozen=True)
class Archive:
    """A public image set with a training part and a test part."""

    name: str
    parse: Callable[[Path, bool], LabelledImages]  # takes the data folder, and whether it is train
    files: Mapping[str, Remote] | None = None  # by default, those of torchvision's class `name`

    def read(self, data_dir: Path, *, train: bool, download: bool, other_fix: str = "") -> Split:
        """Read one part. If its files cannot be had, the error's message ends with `other_fix`."""
        fix = f"Put {self.name}'s file there, or set data_dir to a folder that has it.{other_fix}"
        images, labels = read_or_download(
            self.name,
            read=partial(self.parse, data_dir, train),
            remotes=partial(self._remotes, train),
            folder=data_dir,
            download=download,
            fix=fix,
        )
        first_id = 0 if train else _FIRST_TEST_ID
        return Split(images, labels.astype(np.int64), first_id + np.arange(len(labels)))

    def _remotes(self, train: bool) -> Mapping[str, Remote]:
        """Return where to download each file, by its path in the data folder."""
        if self.files:
            return self.files
        from torchvision import datasets

        dataset = getattr(datasets, self.name)
        if hasattr(dataset, "mirrors"):  # the MNIST family
            remotes = {}
            for file, md5 in dataset.resources:
                urls = [mirror + file for mirror in dataset.mirrors]
                remotes[f"{self.name}/raw/{file}"] = Remote(urls, f"md5:{md5}")
            return remotes
        if hasattr(dataset, "split_list"):  # SVHN
            url, file, md5 = dataset.split_list["train" if train else "test"]
            return {file: Remote([url], f"md5:{md5}")}
        return {dataset.filename: Remote([dataset.url], f"md5:{dataset.tgz_md5}")}


@contextmanager
def parsing(file: Path) -> Iterator[Path]:
    """Turn a failure to parse the file into `BadFileError`, upon which it is fetched again."""
    try:
        yield file
    except MemoryError:
        raise
    except Exception as error:  # each format's parser has errors of its own
        raise BadFileError(file) from error


def _parse_mnist(name: str, data_dir: Path, train: bool) -> LabelledImages:
    stem = data_dir / name / "raw" / ("train" if train else "t10k")
    with parsing(Path(f"{stem}-images-idx3-ubyte")) as file:
        images = _read_idx(file)[:, None, :, :]
    with parsing(Path(f"{stem}-labels-idx1-ubyte")) as file:
        return images, _read_idx(file).reshape(len(images))


def _read_idx(file: Path) -> np.ndarray:
    """Read an IDX file of bytes, whose fourth byte is its number of axes. Their sizes follow."""
    content = np.fromfile(file, np.uint8)
    header_size = 4 + 4 * int(content[3])
    shape = content[4:header_size].view(">u4")
    return content[header_size:].reshape(shape)


class ArrayUnpickler(pickle.Unpickler):
    """An unpickler for CIFAR's files, which builds arrays and nothing else."""

    def find_class(self, module: str, name: str) -> object:
        builds_array = module.split(".")[0] == "numpy" and name in _ARRAY_CONSTRUCTORS
        if builds_array or (module, name) == ("_codecs", "encode"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"{module}.{name}")


def _parse_cifar10(data_dir: Path, train: bool) -> LabelledImages:
    names = [f"data_batch_{number}" for number in range(1, 6)] if train else ["test_batch"]
    return _read_batches([data_dir / "cifar-10-batches-py" / name for name in names], "labels")


def _parse_cifar100(data_dir: Path, train: bool) -> LabelledImages:
    file = data_dir / "cifar-100-python" / ("train" if train else "test")
    return _read_batches([file], "fine_labels")


def _read_batches(files: Sequence[Path], label_key: str) -> LabelledImages:
    images, labels = [], []
    for file in files:
        with parsing(file):
            batch = ArrayUnpickler(io.BytesIO(file.read_bytes()), encoding="latin1").load()
            labels.append(np.array(batch[label_key]))
            images.append(batch["data"].reshape(len(batch[label_key]), 3, 32, 32))
    return np.concatenate(images), np.concatenate(labels)


def _parse_svhn(data_dir: Path, train: bool) -> LabelledImages:
    from scipy.io import loadmat  # slow to import

    with parsing(data_dir / f"{'train' if train else 'test'}_32x32.mat") as file:
        content = loadmat(file)
        images = np.ascontiguousarray(content["X"].transpose(3, 2, 0, 1))
        return images, content["y"][:, 0] % 10  # the digit 0 has the label 10


MNIST = Archive("MNIST", partial(_parse_mnist, "MNIST"))
FASHION_MNIST = Archive("FashionMNIST", partial(_parse_mnist, "FashionMNIST"))
CIFAR10 = Archive("CIFAR10", _parse_cifar10)
CIFAR100 = Archive("CIFAR100", _parse_cifar100)
SVHN = Archive("SVHN", _parse_svhn)
