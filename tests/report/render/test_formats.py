"""The written files, in the programs that read them. Names that users chose must stay text."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from pypdf import PdfReader

from tests.report.simulated import NAMES, store_runs
from tests.support import runs
from uqbench.reporting.metrics import metric_by_name


def test_csv_cells_are_never_formulas(folder):
    with (folder / "leaderboard.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {*NAMES, "'=1+1", "softmax"} - {"=1+1"}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert min(float(row["accuracy_diff"] or 0) for row in rows) < 0  # numbers keep their sign


def test_markdown_shows_names_as_they_are(folder):
    tokens = MarkdownIt().enable("table").parse((folder / "leaderboard.md").read_text("utf-8"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {*NAMES, "AUROC <b>|& ↑"} <= {
        "".join(part.content for part in parts) for parts in inline
    }
    kinds = {part.type for parts in inline for part in parts}
    assert kinds == {"text", "strong_open", "strong_close"}


@pytest.mark.parametrize("document", ["leaderboard", "table", "paper"])
def test_latex_compiles_alone_and_inside_a_paper(folder, document):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on the PATH")
    (folder / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{leaderboard}\input{table}\typeout{The paper goes on}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", document]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert ("The paper goes on" in done.stdout) == (document == "paper")
    source = (folder / "leaderboard.tex").read_text()
    for escaped in (r"\textless{}b\textgreater{}", r"a\_b\&c", r"x\textbar{}y", r"\'{e}(U+6F22)"):
        assert escaped in source


def test_the_compact_table_has_the_chosen_columns_and_spread(folder, cli):
    shutil.copytree(folder.parent / "runs", "outputs/runs")
    cli("report", "--columns", "nll,auroc", "--spread", "sd")
    source = Path("outputs/report/table.tex").read_text()
    assert r"Method & NLL $\downarrow$ & AUROC $\uparrow$ \\" in source
    nll = [run.record().metrics["nll"] for run in runs() if run.record().method == "softmax"]
    (line,) = (line for line in source.splitlines() if line.startswith("softmax"))
    assert rf"$\pm$\,{np.std(nll, ddof=1):.3f} &" in line
    assert "no column speed" in cli("report", "--columns", "speed", status=1).message


def test_published_figures_stand_beside_ours_in_each_format(cli):
    for run in store_runs(Path("outputs"), "softmax", (0, 1)):
        published = {"published": {"nll": 0.25}, "published_by": "A & B"}
        run.write_record(run.record().model_copy(update=published))
    mean = np.mean([run.record().metrics["nll"] for run in runs()])
    out = cli("report").out
    files = (Path("outputs/report", name) for name in ("index.html", "leaderboard.md"))
    for text in (out, *(file.read_text("utf-8").replace("&amp;", "&") for file in files)):
        table = text.partition("Beside published figures")[2]
        assert all(part in table for part in (f"{mean:.4f} ± ", f"{mean - 0.25:+.4f}", "A & B."))


def test_each_comparison_is_also_a_pdf_and_a_png(folder):
    (figures,) = (folder / "figures").iterdir()
    page = (folder / "index.html").read_text("utf-8")
    assert (
        len(list(figures.glob("*.png")))
        == len(list(figures.glob("*.pdf")))
        == len(re.findall(r"<figure><figcaption>", page)) + 2
        > 5
    )
    text = PdfReader(figures / "gaps-probabilities.pdf").pages[0].extract_text()
    assert all(word in text for word in ("softmax", "x|y", "behind", "gap in NLL"))
    for name, word in {"reliability": "confidence (ECE", "scores": "entropy (nats)"}.items():
        text = PdfReader(figures / f"{name}.pdf").pages[0].extract_text()
        assert text.count(word) == len(NAMES) + 1
        assert "x|y" in text


def test_the_table_for_a_paper_has_the_digits_that_its_marks_rest_on(cli):
    store_runs(Path("outputs"), "softmax")
    store_runs(Path("outputs"), "close", skill=-0.001)
    cli("report", "--columns", "nll", "--margin", "nll=1e-6")
    cells = re.findall(r"^\w+ & (\S*?)(0\.\d+)", Path("outputs/report/table.tex").read_text(), re.M)
    (bold, best), (plain, other) = cells
    assert (bold, plain) == (r"\textbf{", "")
    assert float(best) < float(other) < float(best) + 0.0005


@pytest.mark.parametrize(("name", "is_gain"), [("error_auroc", True), ("aurc", False)])
def test_a_column_that_no_leaderboard_has_points_the_right_way(name, is_gain):
    assert metric_by_name(name).larger_is_better == is_gain
