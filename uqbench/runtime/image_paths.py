"""A table's column that names image files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from uqbench.runtime.cells import Cells
from uqbench.runtime.image_files import is_image, is_visible
from uqbench.system.errors import UserError
from uqbench.system.wording import listed


def holds_image_paths(cells: Cells) -> bool:
    """Say whether most of a column's texts end as the names of image files do."""
    return cells.sampled_share(lambda text: is_image(Path(text))) > 0.5


def listed_names(cells: Cells) -> np.ndarray:
    """Return each row's path as the table has it, but with forward slashes."""
    texts = cells.sheet.columns[cells.position]
    return np.array([str(text).strip().replace("\\", "/") for text in texts], str)


def image_files(cells: Cells) -> list[Path]:
    """Return the file that each row names, and refuse the rows whose file does not exist."""
    sheet = cells.sheet
    paths = [Path(name) for name in listed_names(cells).tolist()]
    root = _find_root(cells, paths)
    files = [root / path for path in paths]
    for row, file in zip(sheet.rows, files, strict=True):
        if not _is_file(file):
            problem = f"there is no file {file}. Paths start from the table's folder."
            sheet.reject([row], problem, cells.name)
    return files


def _find_root(cells: Cells, paths: list[Path]) -> Path:
    """Return where the paths start: the table's folder, the working directory, or a subfolder."""

    def with_the_images(folders: Iterable[Path]) -> list[Path]:
        return [f for f in folders if _is_file(f / paths[0]) and _is_file(f / paths[-1])]

    folder = cells.sheet.folder
    if roots := with_the_images([folder, Path()]):
        return roots[0]
    roots = with_the_images(sorted(path for path in folder.iterdir() if is_visible(path.name)))
    if len(roots) > 1:
        raise UserError(
            f"{cells.sheet.source}, column {cells.name}: {paths[0]} is in each of "
            f"{listed(roots)}. Put the folder before each name."
        )
    return roots[0] if roots else folder


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False
