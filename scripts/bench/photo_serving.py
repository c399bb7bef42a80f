"""The memory of `choose` on photos of 12 megapixels, and its shipped model without torch.

The photos are TensorFlow's flowers, enlarged. PHOTOS=500,2000 sets the sizes of the folders, and
the memory for 10,000 is read off the line through their peaks.
"""

import csv
import os
import random
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import linear_regression, mean
from tempfile import TemporaryDirectory

from PIL import ExifTags, Image, ImageOps
from platformdirs import user_cache_path

from scripts.bench.measure import UQBENCH, measure
from scripts.bench.shipping import python_without_torch
from uqbench.data.builtin.photo_sets import PHOTO_SETS

COUNTS = sorted(map(int, os.environ.get("PHOTOS", "500,2000").split(",")))
N_NEW = 400
SENSOR = (4000, 3000)
_TURNED_CLOCKWISE = 6  # of EXIF's orientations


def save_as_a_phone_does(photo: Path, file: Path) -> None:
    """Enlarge a photo. One that is upright lies sideways in the file, with a note to turn it."""
    exif = Image.Exif()
    picture = Image.open(photo).convert("RGB")
    if picture.height > picture.width:
        picture = picture.transpose(Image.Transpose.ROTATE_90)
        exif[ExifTags.Base.Orientation] = _TURNED_CLOCKWISE
    file.parent.mkdir(parents=True, exist_ok=True)
    ImageOps.fit(picture, SENSOR, Image.Resampling.BILINEAR).save(file, quality=90, exif=exif)


def peak_of_choose(folder: Path, photos: Sequence[Path]) -> float:
    """Grow the folder to these photos, and return the gigabytes of `choose` with empty caches."""
    files = {photo: folder / "photos" / photo.parent.name / photo.name for photo in photos}
    new = {photo: file for photo, file in files.items() if not file.exists()}
    with ProcessPoolExecutor() as workers:  # so that this process's peak stays low
        list(workers.map(save_as_a_phone_does, new, new.values()))
    for name in ("data", "outputs"):
        shutil.rmtree(folder / name, ignore_errors=True)
    data = ("dataset=image_folder", "dataset.path=photos", "data_dir=data")
    cost = measure(*UQBENCH, "choose", *data, folder=folder)
    print(f"choose on {len(photos):,} photos of 12 megapixels: {cost}", flush=True)
    return cost.gigabytes


def compare_with_shipped(folder: Path, photos: Sequence[Path]) -> None:
    """Predict photos of mixed sizes with the chosen model, and with its shipped copy."""
    (folder / "new").mkdir()
    for photo in photos:
        shutil.copy(photo, folder / "new")
    measure(*UQBENCH, "ship", "outputs/chosen", "--out", "shipped", folder=folder)
    python = python_without_torch(folder, "pillow")
    commands = {
        "predict": (*UQBENCH, "predict", "outputs/chosen"),
        "shipped": (python, "shipped/predict.py"),
    }
    tables = []
    for name, command in commands.items():
        cost = measure(*command, "new", "--out", f"{name}.csv", folder=folder)
        print(f"{name}, on {len(photos)} new photos: {cost}")
        tables.append(list(csv.DictReader((folder / f"{name}.csv").read_text().splitlines())))
    pairs = list(zip(*tables, strict=True))
    for column in ("class", "conformal_set", "is_ood"):
        print(
            f"same {column}: {mean(ours[column] == theirs[column] for ours, theirs in pairs):.2%}"
        )
    probabilities = [column for column in tables[0][0] if column.startswith("prob_")]
    gap = max(abs(float(a[name]) - float(b[name])) for a, b in pairs for name in probabilities)
    print(f"largest gap in a probability: {gap:.0e}")


def main() -> None:
    data_dir = Path(os.environ.get("UQBENCH_DATA") or user_cache_path("uqbench"))
    examples = PHOTO_SETS["flowers"].examples(data_dir, download=True)
    photos = sorted(Path(example.input) for example in examples)
    random.Random(0).shuffle(photos)
    new, known = photos[:N_NEW], photos[N_NEW:]
    if len(set(COUNTS)) < 2 or COUNTS[-1] > len(known):
        sys.exit(f"PHOTOS takes two or more different counts, of up to {len(known)}.")
    with TemporaryDirectory() as scratch:
        peaks = [peak_of_choose(Path(scratch), known[:count]) for count in COUNTS]
        slope, intercept = linear_regression(COUNTS, peaks)
        at_10000 = max(intercept + 10_000 * slope, *peaks)
        print(f"{1e6 * slope:.0f} kB more for each photo, so {at_10000:.1f} GB for 10,000")
        compare_with_shipped(Path(scratch), new)


if __name__ == "__main__":
    main()
