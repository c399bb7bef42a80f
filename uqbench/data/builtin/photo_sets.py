"""The public sets of photos: where each comes from, and each file's class, group and split."""

import bisect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from uqbench.core.roles import Role
from uqbench.data.builtin.downloads import BadFileError, RemoteFolder, read_or_download
from uqbench.data.builtin.examples import Example

FOLDER = "photos"  # within data_dir
_TENSORFLOW = "https://storage.googleapis.com/download.tensorflow.org"
_MAX_GAP_WITHIN_TILE = 400  # between the numbers of a tile's exposures
_CELLS_PER_MODULE = 60

Names = Sequence[PurePosixPath]  # the paths of a set's photos, within its folder


@dataclass(frozen=True, eq=False)
class PhotoSet:
    """A public set of photos, which is kept in data_dir/photos/NAME.

    Attributes:
        name: What `dataset.source` calls it.
        credit: Its authors and its licence.
        remote: Its archives, and the checksum of its files.
        describe: A function of its folder and its photos' paths, which yields their examples.
    """

    name: str
    credit: str
    remote: RemoteFolder
    describe: Callable[[Path, Names], Iterator[Example]]

    def examples(self, data_dir: Path, download: bool) -> list[Example]:
        """Return all photos, after downloading them if that is needed and allowed."""
        folder = (data_dir / FOLDER / self.name).absolute()
        url, patterns = next(iter(self.remote.archives)), " ".join(self.remote.patterns)
        fix = f"Put the files {patterns} from {url} there, or set data_dir to a folder that has it."
        return read_or_download(
            self.name,
            read=lambda: list(_verified_examples(self, folder)),
            remotes=lambda: {self.name: self.remote},
            folder=folder.parent,
            download=download,
            fix=fix,
        )


@cache  # since the checksum reads every file, and other sets borrow from this one
def _verified_examples(photo_set: PhotoSet, folder: Path) -> tuple[Example, ...]:
    if photo_set.remote.checksum(folder) != photo_set.remote.sha256:
        raise BadFileError(folder)
    names = map(PurePosixPath, photo_set.remote.files(folder))
    photos = [name for name in names if name.suffix.lower() in (".jpg", ".png")]
    examples = photo_set.describe(folder, photos)
    return tuple(example._replace(input=str(folder / example.input)) for example in examples)


def _alone(name: PurePosixPath, part: str = "") -> Example:
    """Return a photo that has no repeated shots, and whose class is the folder that holds it."""
    return Example(str(name), name.parent.name, str(name), part)


def _number(name: PurePosixPath) -> int:
    """Return the last number in a file's name."""
    return int(re.findall(r"\d+", name.stem)[-1])


def _clothing(folder: Path, names: Names) -> Iterator[Example]:
    """Count the authors' validation photos as training photos, from which val is then cut."""
    for name in names:
        yield _alone(name, "test" if name.parts[0] == "test" else "train")


def _eurosat(folder: Path, names: Names) -> Iterator[Example]:
    """Give each photo the class of its folder, and no group."""
    yield from map(_alone, names)


def _flowers(folder: Path, names: Names) -> Iterator[Example]:
    """Group the flowers by their photographer, who has often taken many shots of one plant."""
    credits = (folder / "LICENSE.txt").read_text("utf-8")
    photographers = dict(re.findall(r"^(\S+) CC-BY by .*/photos/([^/]+)/", credits, re.MULTILINE))
    for name in names:
        yield _alone(name)._replace(group=photographers.get(str(name), str(name)))


def _groceries(folder: Path, names: Names) -> Iterator[Example]:
    """Keep the authors' splits, since nothing else tells the repeated shots apart."""
    for name in names:
        yield _alone(name, name.parts[0])


def _pacs(folder: Path, names: Names) -> Iterator[Example]:
    """Learn from the paintings, and make each other domain a shifted test set."""
    for name in names:
        domain = name.parts[0]
        yield _alone(name, "" if domain == "art_painting" else Role.SHIFTED.named(domain))


def _signs(folder: Path, names: Names) -> Iterator[Example]:
    """Start a group at each photo of a 0, since each person showed the digits in turn."""
    zeros = sorted(_number(name) for name in names if name.parent.name == "0")
    for name in names:
        yield _alone(name)._replace(group=f"person {bisect.bisect(zeros, _number(name))}")


def _solar(folder: Path, names: Names) -> Iterator[Example]:
    """Group runs of 60 cells, which is the size of most modules. The modules are not named."""
    for row, line in enumerate((folder / "labels.csv").read_text("utf-8").splitlines()):
        name, defect_probability, _ = line.split()
        grade = round(3 * float(defect_probability))
        yield Example(name, f"grade{grade}", f"module {row // _CELLS_PER_MODULE}")


def _tiles(folder: Path, names: Names) -> Iterator[Example]:
    """Group each run of near numbers, which are a tile's exposures, or those of neighbours."""
    first = previous = -_MAX_GAP_WITHIN_TILE
    for name in sorted(names, key=_number):
        if _number(name) - previous > _MAX_GAP_WITHIN_TILE:
            first = _number(name)
        previous = _number(name)
        yield Example(str(name), name.parts[0].removeprefix("MT_"), f"tile {first}")


def _github(repository: str, commit: str, folder: str = "") -> dict[str, str]:
    """Return the address of a commit's archive, with the glob for one of its folders."""
    return {f"https://github.com/{repository}/archive/{commit}.zip": f"*/{folder}"}


_SETS = (
    PhotoSet(
        "clothing",
        "Grigorev; CC0",
        RemoteFolder(
            _github(
                "alexeygrigorev/clothing-dataset-small", "11961516512414bf9f6c150a832cfd21b54a6b54"
            ),
            ["*/*/*.jpg"],
            "f8667cfe4a397f1be854d7d6c56118e4eaf6e9654ac37940e443dec3b4e55721",
        ),
        _clothing,
    ),
    PhotoSet(
        "eurosat",
        "Helber, Bischke, Dengel and Borth; MIT",
        RemoteFolder(
            {"https://zenodo.org/records/7711810/files/EuroSAT_RGB.zip": "EuroSAT_RGB"}
            | _github(
                "wongyufei1/AAI3001_EuroSAT",
                "ec3907fd9a75989f217ca05b16e94346aba54b50",
                "data/EuroSAT_RGB",
            ),
            ["*/*.jpg"],
            "feefa5e365ffbf7cf1bf39f68dc5e96efc80f5234d9c1b91889277593b3627e1",
        ),
        _eurosat,
    ),
    PhotoSet(
        "flowers",
        "TensorFlow, and the photographers in its LICENSE.txt; CC BY 2.0",
        RemoteFolder(
            {f"{_TENSORFLOW}/example_images/flower_photos.tgz": "flower_photos"}
            | _github(
                "nairshanker/Final_RICEproject_ImageRecognition_flowers",
                "fdef40c52e6705b769243213cbb002805d8fdc5a",
                "flower_photos",
            ),
            ["*/*.jpg", "LICENSE.txt"],
            "92a586938565aec3dfc4c3476e8510b22a3eb0cc0f98cc7f7b0da98d6760bf32",
        ),
        _flowers,
    ),
    PhotoSet(
        "groceries",
        "Klasson, Zhang and Kjellström; MIT",
        RemoteFolder(
            _github(
                "marcusklasson/GroceryStoreDataset",
                "fc80ba90f803d79d0383df52c5a4ac5de99ff6fc",
                "dataset",
            ),
            ["train/**/*.jpg", "val/**/*.jpg", "test/**/*.jpg"],
            "a66e059b421c71c31178e891bb8f23f4382cd2215e9881644470c0d2265ac8fd",
        ),
        _groceries,
    ),
    PhotoSet(
        "pacs",
        "Li, Yang, Song and Hospedales; no licence stated",
        RemoteFolder(
            _github(
                "MachineLearning2020/Homework3-PACS",
                "d586a6cf3db84896fb6cc465c7bf51bdaf6d65d8",
                "PACS",
            ),
            ["*/*/*.jpg", "*/*/*.png"],
            "d328addd8e1835ed868bc8d981c52b5770cd6ecba23a7ddb57d27f074029a86d",
        ),
        _pacs,
    ),
    PhotoSet(
        "signs",
        "Mavi; Apache-2.0",
        RemoteFolder(
            _github(
                "ardamavi/Sign-Language-Digits-Dataset",
                "4b09433ef9d5c60602e8805bb54b8aa2428527f8",
                "Dataset",
            ),
            ["*/*.JPG"],
            "30d0ee3c8599928f6f98281a33826ca56fa9382069785bea8716221a344b606f",
        ),
        _signs,
    ),
    PhotoSet(
        "solar",
        "Buerhop-Lutz, Deitsch et al.; CC BY-NC-SA 4.0",
        RemoteFolder(
            _github(
                "zae-bayern/elpv-dataset",
                "411fd729dad19511883306aa85e52f1962cba581",
                "src/elpv_dataset/data",
            ),
            ["images/*.png", "labels.csv"],
            "cb0ac9151abad2e46fecfb4a01a6416f7417e32dd63333e41a4da1509c1a3c19",
        ),
        _solar,
    ),
    PhotoSet(
        "tiles",
        "Huang, Qiu and Yuan; no licence stated",
        RemoteFolder(
            _github(
                "abin24/Magnetic-tile-defect-datasets.", "cc4eb530b57b9cb7225bf76023873043ffd50655"
            ),
            ["MT_*/Imgs/*.jpg"],  # the PNG files beside them are masks
            "c23a8865b4e33e5d712a438168aa08b40dbc2e882e62a6ec8ee7fff18445087f",
        ),
        _tiles,
    ),
)
PHOTO_SETS = {photo_set.name: photo_set for photo_set in _SETS}
