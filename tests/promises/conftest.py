import pytest

from tests.data.samples import saved


@pytest.fixture
def table(read, tmp_path):
    """Loads a frame as a file, whose column y has classes or a target."""

    def load(frame, **options):
        answer = {"label": None, "target": "y"} if frame.y.dtype.kind == "f" else {"label": "y"}
        return read("table", saved(tmp_path / "t.csv", frame), **answer, **options)

    return load
