"""The example in docs/api.md, and what a user does next, in a real Jupyter kernel."""

import re

import pytest

from tests.support import QUICK, ROOT

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
(PLUGIN,) = re.findall(
    r"`mine/smoothed.py`\n\n```python\n(.*?)```",
    (ROOT / "docs/extending.md").read_text(),
    re.DOTALL,
)
# A few steps are enough here, and the example stays as it is printed. One cell below has workers.
SHORTEN = f"""
import functools, uqbench
uqbench.run = functools.partial(uqbench.run, *{QUICK}, "backbone.width=16", "workers=1")
"""
OWN = """
import json
own = uqbench.run("method.smoothing=0.1", "seed=0,1", "threads=1", {}
                  data=wines, label="grape", methods=[Smoothed])
record = json.loads((own.runs[0].path / "run.json").read_text())
own.table["nll"][0], record["networks_trained"], own.runs[0].load().predict(wines).probs.shape
"""


def test_a_notebook_goes_from_a_dataframe_to_predictions(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    sweep, board, predict, own, fit = EXAMPLE
    cells = {
        "shorten": SHORTEN,
        "sweep": sweep,
        "board": board,
        "predict": predict,
        "fit": fit,
        "again": sweep[sweep.index("results =") :],
        "edited": "first = results\nwines.loc[:40, 'alcohol'] += 3\n"
        + sweep[sweep.index("results =") :]
        + "\nbool((first.table['nll'] != results.table['nll']).all())",
        "define": PLUGIN,
        "documented": own,
        "own": OWN.format(""),
        "define again": PLUGIN,
        "own again": OWN.format(""),
        "change": PLUGIN.replace("label_smoothing=", "label_smoothing=3 * "),
        "own changed": OWN.format("'hydra/launcher=joblib', 'workers=auto',"),
        "own in series": OWN.format(""),
    }
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells.values())))
    nbclient.NotebookClient(
        notebook,
        timeout=200,
        shutdown_kernel="immediate",
        resources={"metadata": {"path": tmp_path}},
    ).execute()
    outputs = dict(zip(cells, (cell.outputs for cell in notebook.cells), strict=True))

    def printed(cell):
        return "".join(output.get("text", "") for output in outputs[cell])

    def shown(cell, form="text/plain"):
        (value,) = (output for output in outputs[cell] if output.output_type == "execute_result")
        return value.data[form]

    assert "9 finished" in printed("sweep")
    ranking, differences = shown("sweep", "text/html").split("Differences from softmax")
    assert (ranking.count("<tr>"), differences.count("<tr>")) == (1 + 3, 1 + 2)
    assert "nll_standing" in shown("board", "text/html")
    assert "prob_Barolo" in shown("predict", "text/html")
    assert "9 skipped" in printed("again")
    assert printed("edited").count("the data changed") == 1
    assert "9 finished" in printed("edited")
    assert shown("edited") == "True"

    assert "smoothed" in shown("documented", "text/html")
    assert "2 skipped" in printed("own again")
    assert shown("own again") == shown("own") != shown("own changed")
    assert shown("own changed").endswith(", 1, (178, 3))")
    assert "2 skipped" in printed("own in series")
