"""Tiny ImageNet, of Stanford's course CS231n, as a near OOD set for CIFAR.

Its test images have no labels, so its validation images stand in for them. The classes that are
left out are those that OpenOOD (Yang et al., 2022) leaves out, since CIFAR has them too.
"""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image

from uqbench.data.builtin.archives import Archive, LabelledImages, parsing
from uqbench.data.builtin.downloads import Remote

_FOLDER = "tiny-imagenet-200"
_FILE = f"{_FOLDER}.zip"
_REMOTE = Remote(
    [f"https://cs231n.stanford.edu/{_FILE}", f"http://cs231n.stanford.edu/{_FILE}"],
    "sha256:6198c8ae015e2b3e007c7841da39ec069199b9aa3bfa943a462022fe5e43c821",
)
_TRAINING_IMAGES_PER_CLASS = 25  # they serve only as OOD examples for validation

# By their WordNet ids. The first are frogs, birds, dogs, cats, cars, boats and vans.
_IN_CIFAR10 = """
    n01641577 n01644900 n01855672 n02002724 n02056570 n02058221 n02085620 n02094433 n02099601
    n02099712 n02106662 n02113799 n02123045 n02123394 n02124075 n02814533 n03100240 n03447447
    n03662601 n03670208 n03796401 n03977966 n04146614 n04285008
"""
_IN_CIFAR100 = """
    n01443537 n01698640 n01742172 n01774384 n01774750 n01944390 n01983481 n02129165 n02132136
    n02165456 n02206856 n02233338 n02279972 n02281406 n02403003 n02437312 n02480495 n02481823
    n02504458 n02793495 n02823428 n02843684 n02917067 n03085013 n03179701 n03201208 n03637318
    n03649909 n03796401 n03937543 n03983396 n04099969 n04146614 n04311004 n04328186 n04366367
    n04399382 n04417672 n04465501 n04487081 n07579787 n07720875 n07734744 n07747607 n09193705
    n09246464 n09428293
"""


def _parse(left_out: Collection[str], data_dir: Path, train: bool) -> LabelledImages:
    """Read the images straight from the archive, which would unpack to 120,000 files."""
    with parsing(data_dir / _FILE) as file, ZipFile(file) as archive:
        annotations = archive.read(f"{_FOLDER}/val/val_annotations.txt").decode().splitlines()
        class_of = {f"val/images/{name}": wnid for name, wnid, *_ in map(str.split, annotations)}
        classes = sorted(set(class_of.values()))
        if train:
            class_of = {
                f"train/{wnid}/images/{wnid}_{number}.JPEG": wnid
                for number in range(_TRAINING_IMAGES_PER_CLASS)
                for wnid in classes
            }
        images, labels = [], []
        for path, wnid in class_of.items():
            if wnid not in left_out:
                with archive.open(f"{_FOLDER}/{path}") as stream:
                    images.append(np.asarray(Image.open(stream).convert("RGB")))
                labels.append(classes.index(wnid))
        return np.stack(images).transpose(0, 3, 1, 2), np.array(labels)


def _without(classes: str) -> Archive:
    return Archive("TinyImageNet", partial(_parse, classes.split()), files={_FILE: _REMOTE})


UNLIKE_CIFAR10 = _without(_IN_CIFAR10)
UNLIKE_CIFAR100 = _without(_IN_CIFAR100)
