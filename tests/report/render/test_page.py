"""The HTML report in Chromium."""

import base64
import io
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader

from tests.report.simulated import NAMES, SCRIPT, store_results, store_runs
from tests.support import QUICK, ROOT, options
from uqbench.figures.line_styles import line_styles
from uqbench.reporting.metrics import MEAN_AUROC
from uqbench.reporting.render.folder import write_report
from uqbench.reporting.score_meanings import SCORE_MEANINGS
from uqbench.results.store import Store

_LINKS_LEAD_SOMEWHERE = (
    "return [...document.links].every(link => document.getElementById(link.hash.slice(1)))"
)
# All but a table's first column, and the seeds, which the text above it explains.
_UNEXPLAINED_COLUMNS = """
const terms = [...document.querySelectorAll(".terms dt")].map(term => term.textContent);
return [...document.querySelectorAll("thead th:not(:first-child) button")]
  .map(heading => heading.textContent).filter(name => name != "Seeds" && !terms.includes(name))"""


@pytest.fixture(scope="module")
def chrome():
    webdriver = pytest.importorskip("selenium.webdriver")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program or not (driver := shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = ["--headless", "--disable-background-networking", "--disable-dev-shm-usage"]
    flags += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.set_window_size(1300, 800)
        yield opened


@pytest.fixture
def browser(chrome, folder, tmp_path):
    chrome.get(shutil.copy(folder / "index.html", tmp_path / "mailed.html").as_uri())
    return chrome


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
    return browser.execute_script(script, selector)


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
        const pair = (name, each, key) => [name.textContent, each.getAttribute(key)];
        return [
          ...all(".name").map(each => pair(each, each.querySelector("path"), "fill")),
          ...all(".named").map(each => pair(each.querySelector("title"), each, "color")),
        ]"""
    )
    names = ["softmax", *sorted(NAMES)]
    assert set(map(tuple, pairs)) == {
        (name, style.colour) for name, style in zip(names, line_styles(names), strict=True)
    }


def test_built_in_methods_and_the_rows_of_one_method_can_be_told_apart():
    assert len(set(line_styles(methods := options("method", task=None)))) == len(methods)
    assert len({style.colour for style in line_styles(methods[:14])}) == 14
    core = ("softmax", "ddu", "natpn", "gvbll", "hetnet", "laplace")
    assert line_styles(core) == [line_styles([name])[0] for name in core]
    assert len(set(line_styles(["ddu"] * 20))) == 20
    assert len({style.colour for style in line_styles(["ddu"] * 4 + ["softmax"] * 4)}) == 8


@contextmanager
def on_a_phone(browser):
    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_page_fits_a_phone(browser):
    with on_a_phone(browser):
        assert browser.execute_script("return document.documentElement.scrollWidth") == 375


def style(browser, selector, name):
    script = """return [...document.querySelectorAll(arguments[0])]
        .map(each => getComputedStyle(each)[arguments[1]])"""
    return browser.execute_script(script, selector, name)


def test_selecting_two_rows_singles_them_out_in_every_figure(browser):
    def visible():
        return browser.execute_script(
            """const figures = document.querySelectorAll("svg:has(.named), .gallery.small");
            return [...figures].map(
              own => [...own.querySelectorAll("[data-row]")]
                .filter(each => each.checkVisibility() && getComputedStyle(each).opacity == 1)
                .map(each => each.querySelector("title, .name").textContent).sort())"""
        )

    assert {len(rows) for rows in visible()} == {len(NAMES) + 1}
    assert set(style(browser, ".reading", "display")) == {"none"}
    boxes = browser.find_elements("css selector", ".leaderboard input")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", boxes[1])
    for box in boxes[:3]:
        box.click()
    names = sorted(texts(browser, ".leaderboard .name")[1:3])
    assert len(visible()) > 8
    assert all(rows == names for rows in visible())
    assert sorted(texts(browser, "#selection .name")) == names
    assert set(style(browser, ".selected .reading", "display")) == {"block"}
    browser.find_element("css selector", "#selection button").click()
    assert {len(rows) for rows in visible()} == {len(NAMES) + 1}


def test_every_column_and_mark_is_explained_and_every_link_leads_somewhere(browser):
    columns = set(texts(browser, "th[title] button"))
    assert not browser.execute_script(_UNEXPLAINED_COLUMNS)
    assert set(texts(browser, "main .terms dt")) == columns > {"NLL", "AURC", "Train s"}
    assert min(map(len, texts(browser, "main .terms dd"))) > 25
    assert set(texts(browser, ".standing")) - {""} <= set("".join(texts(browser, ".legend")))
    assert set(texts(browser, "th[title] small")) == {"higher is better", "lower is better"}
    assert texts(browser, "th[aria-sort] button") == ["NLL"]
    assert "Gaps to the best" in texts(browser, "nav a")
    assert browser.execute_script(_LINKS_LEAD_SOMEWHERE)


def test_the_scores_and_their_scale_are_explained(browser):
    for about in texts(browser, ".methods dd"):
        assert f"which measures {SCORE_MEANINGS['entropy']}." in about
    assert any("An asinh scale" in guide for guide in texts(browser, ".guide"))


def test_each_built_in_ood_score_has_a_meaning():
    files = (ROOT / "conf" / "method").rglob("*.yaml")
    text = "\n".join(file.read_text("utf-8") for file in files)
    declared = set(re.findall(r"^ood_score: (\w+)", text, re.MULTILINE))
    added = {file.stem for file in (ROOT / "conf" / "score").glob("*.yaml")}
    assert {"entropy", "knn"} <= declared | added <= set(SCORE_MEANINGS)


def test_the_header_stays_in_view(browser):
    top = browser.execute_script(
        """document.querySelector(".leaderboard tbody tr:nth-child(3)").scrollIntoView();
        return document.querySelector(".leaderboard thead th").getBoundingClientRect().top"""
    )
    assert top == pytest.approx(0, abs=1)


def test_the_dark_theme_follows_the_system(browser):
    def brightness():
        parts = [("body", "backgroundColor"), ("td", "color"), ("svg text", "fill")]
        colours = [style(browser, *part)[0] for part in parts]
        return [np.mean(list(map(int, re.findall(r"\d+", colour)))) > 128 for colour in colours]

    assert brightness() == [True, False, False]
    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
    in_the_dark = brightness()
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})
    assert in_the_dark == [False, True, True]


def test_every_column_and_standing_survives_printing_with_two_ood_sets(chrome, cli):
    np.savez("noise.npz", x=np.random.default_rng(0).integers(256, size=(99, 8, 8), dtype=np.uint8))
    words = ("method=softmax,mahalanobis,temperature", "+dataset.ood.uniform_noise=noise.npz")
    cli("-m", *words, "seed=0,1,2", "margins.nll=99", "report=true", "workers=1", *QUICK)
    chrome.get(Path("outputs/report/index.html").resolve().as_uri())
    board = pd.read_csv("outputs/report/leaderboard.csv")
    assert {"best", "tied", "unsettled"} <= set(board.filter(like="_standing").to_numpy().ravel())
    assert len(texts(chrome, ".leaderboard th[title]")) == 8
    wanted = texts(chrome, ".leaderboard tbody tr td, .topic td, .differences td")
    marks = {"best": "★", "tied": "≈", "unsettled": "?", "behind": ""}
    for _, row in board.iterrows():
        for name in ("nll", "auroc_holdout", "auroc_uniform_noise", "mean_auroc"):
            wanted.append(MEAN_AUROC.text(row[name]) + marks[row[f"{name}_standing"]])
    for width, height in ((8.27, 11.69), (8.5, 11)):  # A4 and Letter
        paper = {"paperWidth": width, "paperHeight": height, "printBackground": False}
        content = base64.b64decode(chrome.execute_cdp_cmd("Page.printToPDF", paper)["data"])
        pages = PdfReader(io.BytesIO(content)).pages
        printed = "".join("".join(page.extract_text() for page in pages).split())
        assert [text for text in wanted if "".join(text.split()) not in printed] == []


_CLASHES = """
const rows = [...document.querySelectorAll(".leaderboard tr[data-row]")].map(row => row.dataset.row);
const apart = (a, b) => a.right <= b.left || b.right <= a.left || a.bottom - 2 <= b.top || b.bottom - 2 <= a.top;
const found = new Set();
for (const [k, first] of rows.entries()) for (const second of rows.slice(0, k)) {
  select([first, second]);
  for (const figure of document.querySelectorAll("svg:has(.named)")) {
    const frame = figure.getBoundingClientRect(), name = figure.getAttribute("aria-label");
    const shown = [...figure.querySelectorAll("text")].filter(text => text.checkVisibility());
    const boxes = shown.map(text => text.getBoundingClientRect());
    for (const [n, box] of boxes.entries()) {
      const text = shown[n].textContent, other = boxes.findIndex((each, m) => m < n && !apart(box, each));
      if (other >= 0) found.add(`${name}: ${text} covers ${shown[other].textContent}`);
      if (box.left < frame.left - 2 || box.right > frame.right + 2) found.add(`${name}: ${text} is cut`);
    }
    const dashes = [...figure.querySelectorAll(".selected .curve")].map(c => getComputedStyle(c).strokeDasharray);
    if (new Set(dashes).size < dashes.length) found.add(`${name}: two lines are alike in grey`);
    if (figure.querySelector(".second ~ .selected")) found.add(`${name}: the solid line hides the dashed one`);
    const colours = [...figure.querySelectorAll(".selected")].map(row => getComputedStyle(row).color.match(/\\d+/g));
    if (colours.length == 2 && Math.hypot(...colours[0].map((part, n) => part - colours[1][n])) < 200) found.add(`${name}: two colours are alike`);
    for (const curve of figure.querySelectorAll(".selected .curve")) {
      const row = curve.parentElement, index = Number(row.classList.contains("second"));
      const look = line => [getComputedStyle(line).stroke, getComputedStyle(line).strokeDasharray].join();
      const keys = [row.querySelector(".key"), document.querySelectorAll("#selection .key")[index]];
      if (keys.some(key => look(key) != look(curve))) found.add(`${name}: a line is unlike its key`);
      const top = curve.getBoundingClientRect().top;
      if ([...figure.querySelectorAll(".selected text.reading")].some(text => text.getBoundingClientRect().bottom > top + 1)) found.add(`${name}: a line crosses a value`);
    }
  }
}
return [...found];
"""  # noqa: E501


def opened(chrome, root):
    chrome.get(write_report(Store(root)).page.as_uri())
    return chrome


def test_any_two_of_eleven_methods_can_be_told_apart_and_read(chrome, tmp_path):
    for index, name in enumerate(options("method")[:11]):
        store_runs(tmp_path, name, (0, 1), skill=index % 4 / 8)
    assert opened(chrome, tmp_path).execute_script(_CLASHES) == []


def test_each_printed_page_of_a_table_has_its_column_names(chrome, tmp_path, monkeypatch):
    monkeypatch.setattr("uqbench.reporting.render.page._MAX_DRAWN_ROWS", 0)
    for index in range(28):
        store_runs(tmp_path, f"row{index}", (0, 1), skill=index % 4 / 8)
    paper = {"paperHeight": 6}  # too short for the table
    content = opened(chrome, tmp_path).execute_cdp_cmd("Page.printToPDF", paper)["data"]
    pages = [page.extract_text() for page in PdfReader(io.BytesIO(base64.b64decode(content))).pages]
    with_rows = [text for text in pages if re.search(r"^row\d+ 2 0\.\d", text, re.MULTILINE)]
    assert len(with_rows) > 1
    assert all("Seeds" in text and "Accuracy" in text for text in with_rows)


def test_on_a_phone_each_row_leads_to_its_command(browser):
    with on_a_phone(browser):
        reachable = browser.execute_script(
            """return [...document.querySelectorAll(".leaderboard tbody tr")].map(
              row => [...row.querySelectorAll("a")].some(link => link.checkVisibility()))"""
        )
    assert reachable == [True] * (len(NAMES) + 1)


def test_a_report_of_several_data_sets_a_regression_and_a_failure_reads_whole(
    chrome, cli, evaluated
):
    small = ("backbone.width=8", "dataset.test=100", "shift=true", *QUICK)
    # The second set of classes is there for the overall ranking, and needs no maps of its own.
    datasets = {"two_moons": "true", "noisy_moons": "false", "sine": "true"}
    results = [
        evaluated(
            f"method={method}", f"seed={seed}", f"dataset={name}", f"examples={shows}", *small
        )
        for name, shows in datasets.items()
        for method in ("ddu", "laplace", "knn")
        for seed in (0, 1)
    ]
    store_results(Path("outputs"), [replace(result, model=None) for result in results])
    cli("-m", "method=dropout", "dataset=sine", "trainer.lr=1e30", *QUICK, status=1)
    page = opened(chrome, Path("outputs").resolve())
    assert "Over all data sets" in texts(page, "nav a")
    assert {"NLL", "CRPS", "Near the best on"} <= set(texts(page, "th[title] button"))
    assert not page.execute_script(_UNEXPLAINED_COLUMNS)
    page.find_element("xpath", "//button[.='Seconds']").click()
    seconds = texts(page, "table:has([aria-sort]).overall td:last-child")
    assert len(seconds) == 3
    assert seconds == sorted(seconds, key=float)
    assert len(texts(page, ".leaderboard tbody tr")) == 9
    assert {"Maps", "Bands"} <= set(texts(page, "h3"))
    assert "dropout" in texts(page, "#left-out li")[0]
    assert page.execute_script(_LINKS_LEAD_SOMEWHERE)
    assert page.execute_script(_CLASHES) == []
    with on_a_phone(page):
        assert page.execute_script("return document.documentElement.scrollWidth") == 375
    assert not page.get_log("browser")


def test_the_page_of_a_choice_explains_its_columns_and_fits_a_phone(chrome, cli):
    random = np.random.default_rng(0)
    classes = random.integers(20, size=400)
    frame = pd.DataFrame({"a": classes + random.normal(size=400), "y": classes.astype(str)})
    frame.assign(ward=random.choice(["east", "west"], 400)).to_csv("t.csv", index=False)
    data = ("dataset=table", "dataset.path=t.csv", "dataset.label=y", "metrics.by=[ward]")
    cli("choose", *data, "method=logistic,discriminant", "figures=false", "workers=1")
    chrome.get(Path("outputs/report/index.html").resolve().as_uri())
    assert len(texts(chrome, ".choice .decision svg")) == 3
    assert f"measures {SCORE_MEANINGS['unfamiliarity']}" in texts(chrome, ".decision")[0]
    assert len(texts(chrome, ".confusions.pairs tbody tr")) == 12
    assert {"Standing", "set_size"} <= set(texts(chrome, "th[title] button"))
    assert not chrome.execute_script(_UNEXPLAINED_COLUMNS)
    with on_a_phone(chrome):
        assert chrome.execute_script("return document.documentElement.scrollWidth") == 375
