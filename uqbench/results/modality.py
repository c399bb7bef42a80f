"""What kind of inputs a run had. Only its model says so, which is read here without torch."""

import pickle
import zipfile
from typing import Any

from uqbench.results.folder import RunFolder


class _Skipped(dict[Any, Any]):
    def __init__(self, *_: Any) -> None:
        pass


class _PlainData(pickle.Unpickler):
    """It imports and calls nothing that the file names, and reads no tensor."""

    def find_class(self, module: str, name: str) -> Any:
        return _Skipped

    def persistent_load(self, key: Any) -> None:
        return None


def modality_of(folder: RunFolder) -> str | None:
    """None if the model is missing or damaged."""
    try:
        with zipfile.ZipFile(folder.model_file) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as stream:
                task = _PlainData(stream).load()["task"]
        # Release 951dc97 stored no modality, and knew only these two.
        return task.get("modality", "image" if len(task["input_shape"]) == 3 else "vector")
    except Exception:
        return None
