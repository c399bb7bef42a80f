"""The written files, in the programs that read them. Names that users chose must stay text."""

import csv
import os
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from tests.report.simulated import fail, store_runs
from uqbench.report.render.folder import write_report
from uqbench.results.store import Store

NAMES = ["<b>", "a_b&c", "x|y", "=1+1", "[*é漢$%#{\\~^`"]
SCRIPT = "</script><b>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("outputs")
    shared = {"dataset": "=<b>_&|", "ood": "<b>|&", "class_names": (SCRIPT, "x|y")}
    for place, name in enumerate([*NAMES, "softmax"]):
        store_runs(root, name, (0, 1), skill=place % 3 / 4, **shared)
    fail(*store_runs(root, "broken", (0,), **shared), error=SCRIPT)
    write_report(Store(root))
    return root / "report"


@pytest.fixture(scope="module")
def browser(folder):
    webdriver = pytest.importorskip("selenium.webdriver")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program or not (driver := shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = ["--headless", "--disable-background-networking", "--disable-dev-shm-usage"]
    flags += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in [*flags, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        mailed = shutil.copy(folder / "index.html", folder.parent / "mailed.html")
        chrome.get(mailed.as_uri())
        yield chrome


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
    return browser.execute_script(script, selector)


def test_csv_cells_are_never_formulas(folder):
    with (folder / "leaderboard.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {*NAMES, "'=1+1", "softmax"} - {"=1+1"}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert min(float(row["accuracy_diff"] or 0) for row in rows) < 0  # numbers keep their sign


def test_markdown_shows_names_as_they_are(folder):
    tokens = MarkdownIt().enable("table").parse((folder / "leaderboard.md").read_text("utf-8"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {*NAMES, "AUROC <b>|& ↑"} <= {"".join(part.content for part in own) for own in inline}
    kinds = {part.type for own in inline for part in own}
    assert kinds == {"text", "strong_open", "strong_close"}


@pytest.mark.parametrize("document", ["leaderboard", "paper"])
def test_latex_compiles_alone_and_inside_a_paper(folder, document):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on the PATH")
    (folder / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{leaderboard}\typeout{The paper goes on}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", document]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert ("The paper goes on" in done.stdout) == (document == "paper")
    source = (folder / "leaderboard.tex").read_text()
    for escaped in (r"\textless{}b\textgreater{}", r"a\_b\&c", r"x\textbar{}y", r"\'{e}(U+6F22)"):
        assert escaped in source


def test_the_page_stands_alone_and_shows_names_as_text(browser):
    assert set(texts(browser, ".leaderboard .name")) == {*NAMES, "softmax"}
    assert set(NAMES) <= set(texts(browser, "svg text"))
    assert SCRIPT in texts(browser, ".thumbnails")[0]
    assert SCRIPT in texts(browser, "#left-out li")[0]
    assert not texts(browser, "b")
    assert not texts(browser, "[src]:not([src^='data:']), [href]:not([href^='#'], [href^='data:'])")
    assert browser.execute_script("return [...document.images].every(each => each.naturalWidth)")
    assert not browser.get_log("browser")


def test_a_heading_sorts_with_the_best_first_and_then_in_reverse(browser):
    def after_click(column):
        browser.find_element("css selector", f".leaderboard thead th:nth-child({column})").click()
        return [text[:6] for text in texts(browser, f".leaderboard td:nth-child({column})")]

    ece = after_click(6)
    assert ece == sorted(ece)
    accuracy = after_click(3)
    assert accuracy == sorted(accuracy, reverse=True)
    assert after_click(3) == sorted(accuracy) != accuracy


def test_a_method_has_one_colour_throughout(browser):
    pairs = browser.execute_script(
        """const all = (selector) => [...document.querySelectorAll(selector)];
        const pair = (name, each) => [name.textContent, each.getAttribute("fill")];
        return [
          ...all(".name").map(each => pair(each, each.querySelector("path"))),
          ...all(".named").map(each => pair(each.querySelector("title"), each)),
        ]"""
    )
    assert len(set(map(tuple, pairs))) == len({colour for _, colour in pairs}) == len(NAMES) + 1


def test_the_page_fits_a_phone(browser):
    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    width = browser.execute_script("return document.documentElement.scrollWidth")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width == 375
