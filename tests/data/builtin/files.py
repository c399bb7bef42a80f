"""Small generated files in the formats of the public image sets."""

import pickle
import struct
from zipfile import ZipFile

import numpy as np
from PIL import Image
from scipy.io import savemat


def pixels(name, *shape):
    return np.random.default_rng(list(name.encode())).integers(256, size=shape, dtype=np.uint8)


def idx(array):
    """Return an IDX file: two zeros, the code of bytes, the number of axes, and their sizes."""
    return struct.pack(f">2xBB{array.ndim}I", 0x08, array.ndim, *array.shape) + array.tobytes()


def mnist_files(name):
    files = {}
    for part, count in (("train", 200), ("t10k", 40)):
        files[f"{part}-images-idx3-ubyte"] = idx(pixels(name + part, count, 28, 28))
        files[f"{part}-labels-idx1-ubyte"] = idx((np.arange(count) % 10).astype(np.uint8))
    return files


def write_tiny_imagenet(root):
    """Write a bullfrog, a goldfish and a grey abacus, in shades that tell the splits apart."""
    classes = {"n01641577": (0, 200, 0), "n01443537": (200, 0, 0), "n02666196": 100}
    with ZipFile(root / "tiny-imagenet-200.zip", "w") as archive:

        def add(path, colour):
            image = Image.new("L" if isinstance(colour, int) else "RGB", (64, 64), colour)
            with archive.open(f"tiny-imagenet-200/{path}.JPEG", "w") as stream:
                image.save(stream, "JPEG")

        for wnid, colour in classes.items():
            add(f"val/images/val_{wnid}", colour)
            for number in range(25):
                add(f"train/{wnid}/images/{wnid}_{number}", 255)
        annotations = [f"val_{wnid}.JPEG\t{wnid}\t0\t0\t9\t9\n" for wnid in classes]
        archive.writestr("tiny-imagenet-200/val/val_annotations.txt", "".join(annotations))


def write_all(root):
    for name in ("MNIST", "FashionMNIST"):
        (root / name / "raw").mkdir(parents=True)
        for file, content in mnist_files(name).items():
            (root / name / "raw" / file).write_bytes(content)
    batches = [(f"cifar-10-batches-py/data_batch_{n}", "labels", 40, 10) for n in range(1, 6)]
    batches += [("cifar-10-batches-py/test_batch", "labels", 30, 10)]
    batches += [
        ("cifar-100-python/train", "fine_labels", 2000, 100),
        ("cifar-100-python/test", "fine_labels", 20, 100),
    ]
    for file, key, count, classes in batches:
        (root / file).parent.mkdir(exist_ok=True)
        content = {"data": pixels(file, count, 3072), key: [row % classes for row in range(count)]}
        (root / file).write_bytes(pickle.dumps(content, protocol=2))
    for part in ("train", "test"):
        savemat(
            root / f"{part}_32x32.mat",
            {"X": pixels(part, 32, 32, 3, 12), "y": np.arange(12)[:, None] % 10 + 1},
        )
    write_tiny_imagenet(root)
    return root
