import pytest

from tests.report.simulated import NAMES, SCRIPT, fail, store_runs
from uqbench.reporting.render.folder import write_report
from uqbench.results.store import Store


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The report of six methods and a failure, whose names mean something in every format."""
    root = tmp_path_factory.mktemp("outputs")
    shared = {"dataset": "=<b>_&|", "ood": "<b>|&", "class_names": (SCRIPT, "x|y")}
    for index, name in enumerate([*NAMES, "softmax"]):
        store_runs(root, name, (0, 1), skill=index % 3 / 4, **shared)
    fail(*store_runs(root, "broken", (0,), **shared), error=SCRIPT)
    write_report(Store(root))
    return root / "report"
