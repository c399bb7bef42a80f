"""A column that names image files."""

from pathlib import Path

from uqbench.data.readers.images import is_image, is_visible
from uqbench.runtime.cells import Cells
from uqbench.system.errors import UserError
from uqbench.system.wording import listed


def names_images(cells: Cells) -> bool:
    return cells.share(lambda text: is_image(Path(text))) > 0.5


def image_files(cells: Cells) -> list[Path]:
    """From the table's folder, the working directory, or one folder beside the table."""
    sheet = cells.sheet
    texts = (str(text).strip().replace("\\", "/") for text in sheet.columns[cells.place])
    paths, rows = [Path(text) for text in texts], sheet.rows

    def holding(folders: list[Path]) -> list[Path]:
        return [f for f in folders if _is_file(f / paths[0]) and _is_file(f / paths[-1])]

    if not (roots := holding([sheet.folder, Path()])[:1]):
        beside = sorted(f for f in sheet.folder.iterdir() if is_visible(f.name))
        roots = holding(beside) or [sheet.folder]
    if len(roots) > 1:
        raise UserError(
            f"{sheet.source}, column {cells.name}: {paths[0]} is in each of {listed(roots)}. "
            "Put the folder before each name."
        )
    files = [roots[0] / path for path in paths]
    for row, file in zip(rows, files, strict=True):
        if not _is_file(file):
            problem = f"there is no file {file}. Paths start from the table's folder."
            sheet.refuse([row], problem, cells.name)
    return files


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False
