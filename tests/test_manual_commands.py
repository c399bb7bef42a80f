"""Every command that the manual shows works, at a tiny size.

test_manual.py follows the walkthroughs, whose blocks build on one another. This file finds all the
other commands, in blocks or within sentences, and runs each in a folder with the files it names.
A command that needs a download or a cluster is planned and checked as it is printed, and is then
run with a stand-in from `NEEDS_THE_OUTSIDE`.
"""

import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import uqbench
from scripts.bench.__main__ import NAMES as BENCHMARKS
from tests.api.conftest import shared_onnx_registry  # noqa: F401
from tests.data.samples import answers, houses, loans
from tests.support import QUICK, ROOT, fewer, options
from uqbench.api.jobs import job_of
from uqbench.cli.main import SUBCOMMANDS
from uqbench.config.plan import make_plan, require_usable
from uqbench.pipeline.session import session

PAGES = {
    page.stem: page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
WALKTHROUGHS = (
    *("benchmark", "extending", "first-run", "labelling"),
    *("own-data", "other-libraries", "photos", "your-model"),
)
PYTHON_ELSEWHERE = ("api", "README")  # tests/api and test_manual.py run these

NEEDS_THE_OUTSIDE = {
    r"dataset=mnist": "dataset=digits",  # a download
    r"experiment=cifar10_fast": "dataset=digits",  # test_cifar_table.py runs it on made-up images
    r"suite=(tables\w*|photos|texts)": "suite=mine.yaml",  # downloads
    r"hydra/launcher=slurm hydra.launcher.partition=\w+": "",  # a cluster
    r"--published": "",  # downloads; the walkthrough on benchmarking has it
}
SMALLER = {
    r"seed=0,1,2|'seed=range\(5\)'": "seed=0,1",
    r"tune.trials=\w+": "tune.trials=2",
    r"active.budget=\d+ active.step=\d+": "active.budget=40 active.step=20",
    r"glob\(\*\)": "glob([s*max,gaussian])",  # test_conformance.py fits every method
}
PLACEHOLDERS = {
    "FILE.csv": "train.csv",
    "LABELLED.csv": "new.csv",
    "COLUMN": "y",
    "INPUT": "new.csv",
    "POOL": "new.csv",
    "RUN_DIR": "outputs/chosen",
    "OUTPUT_DIR": "outputs",
    "BASELINE": "baseline.csv",
    "CANDIDATE": "outputs",
    "DIR": "result",
    "FILE": "new.csv",
    "SECONDS": "60",
    "method=A,B": "method=logistic,discriminant",
    "predict ...": "predict outputs/chosen new.csv --out next.csv",
}
TABLE = ("dataset=table", "dataset.path=train.csv", "dataset.label=y")
TINY = (*QUICK, "workers=1")


def commands_of(name):
    """Return the lines of a page's shell blocks and CI steps, and the code within its sentences."""
    page, commands = PAGES[name], []
    for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        # The walkthroughs leave out only their page's separate example of wrap.
        if name not in WALKTHROUGHS or block.startswith("uqbench wrap"):
            commands += [line.partition("  #")[0].strip() for line in block.splitlines()]
    commands += re.findall(r"- run: (.*)", page)
    prose = re.sub(r"```.*?```", "", page, flags=re.DOTALL)
    return commands + [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose)]


def shown(program):
    commands = {command for name in PAGES for command in commands_of(name)}
    return sorted(command for command in commands if command.startswith(f"{program} "))


def filled_in(command):
    """Return the command with a value for each placeholder."""
    for placeholder, value in PLACEHOLDERS.items():
        command = re.sub(rf"(?<!\w){re.escape(placeholder)}(?!\w)", value, command)
    return command


def replaced(command, replacements):
    for pattern, replacement in replacements.items():
        command = re.sub(pattern, replacement, command)
    return command


def check_as_printed(words):
    overrides = [word for word in words if word != "-m"]
    plan = make_plan(overrides, sweeps="-m" in words or None)
    require_usable(plan)
    with session(()):
        assert [job_of(request) for request in plan.requests[:6]]


@pytest.fixture(scope="module", autouse=True)
def _without_figure_files():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uqbench.reporting.render.folder.save_plot", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A folder with each file that a command names, with a sweep and with a chosen model."""
    with chdir(folder := tmp_path_factory.mktemp("manual")):
        answers(120).to_csv("train.csv", index=False)
        answers(60, seed=1).assign(id=range(60)).to_csv("new.csv", index=False)
        loans(120).rename(columns={"lost": "repaid"}).to_csv("loans.csv", index=False)
        houses(120).to_csv("houses.csv", index=False)
        old = answers(120).rename(columns={"y": "churned"})
        chance = 1 / (1 + np.exp(-old.a - old.b))
        old.assign(p_no=1 - chance, p_yes=chance).to_csv("old.csv", index=False)
        (suite,) = re.findall(r"```yaml\n(- \{path.*?)```", PAGES["sweeps"], re.DOTALL)
        Path("mine.yaml").write_text(suite)
        for name, text in re.findall(
            r"`(mine/\S+)`\n\n```\w+\n(.*?)```", PAGES["extending"], re.DOTALL
        ):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        quiet = (*TINY, "wandb.mode=disabled")
        uqbench.choose("method=logistic,discriminant", *TABLE, *quiet)
        uqbench.run("method=softmax,ddu", "seed=0,1", *quiet)
        shutil.copy("outputs/results.csv", "baseline.csv")
        shutil.copytree("outputs", "tables")
    return folder


@pytest.fixture
def manual(cli, prepared, tmp_path):
    """The command, in a copy of that folder."""
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    return cli


@pytest.mark.usefixtures("shared_onnx_registry")
@pytest.mark.parametrize("command", shown("uqbench"))
def test_a_command_of_the_manual_runs(manual, command):
    command = filled_in(command)
    _, *words = shlex.split(command)
    if len(words) == 1 and words[0] in SUBCOMMANDS and words[0] not in ("report", "clean"):
        assert f"uqbench {words[0]}" in manual(*words, "--help").out  # the page only names it
        return
    if words[0] not in SUBCOMMANDS and replaced(command, NEEDS_THE_OUTSIDE) != command:
        check_as_printed(words)

    _, *words = shlex.split(replaced(command, NEEDS_THE_OUTSIDE | SMALLER))
    if words[0] == "choose":
        words += TINY if "--single" in words else [*fewer("method=blend"), *TINY]
    elif words[0] not in SUBCOMMANDS and not {"--help", "--config-path"} & set(words):
        words += TINY
    assert manual(*words).out.strip()


def test_the_help_lists_every_command(cli):
    listed = re.findall(r"^ +uqbench ([a-z]+) ", cli("--help").out, re.MULTILINE)
    assert set(listed) == set(SUBCOMMANDS)


def additions_to_choose():
    table = PAGES["choosing"].partition("| to | add |")[2].partition("\n\n")[0]
    return [code for code in re.findall(r"`([^`]+)`", table) if "=" in code or "--" in code]


@pytest.mark.parametrize("addition", additions_to_choose())
def test_choose_takes_each_addition_that_its_page_lists(manual, addition):
    words = shlex.split(replaced(filled_in(addition), SMALLER))
    if addition == "--for ood":
        answers(40, seed=2).assign(a=9).to_csv("far.csv", index=False)
        words.append("+dataset.val_ood.far=far.csv")
    if not addition.startswith("method="):
        words.append("method=logistic,discriminant")
    manual("choose", *TABLE, *words, *TINY, "output_dir=other")
    assert len(uqbench.load("other/chosen").predict("new.csv").labels) == 60


@pytest.mark.parametrize("preset", options("experiment"))
def test_each_preset_is_shown_and_can_be_planned(cli, preset):
    assert f"`{preset}`" in PAGES["usage"]
    check_as_printed([f"experiment={preset}"])


@pytest.mark.parametrize("command", shown("make"))
def test_make_has_what_a_command_names(command):
    """These take minutes or hours, or need a GPU, so they are not run."""
    _, target, *settings = shlex.split(command)
    assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for setting in settings:
        assert set(setting.removeprefix("ONLY=").split()) <= set(BENCHMARKS)


@pytest.mark.parametrize("command", shown("pip"))
def test_the_package_has_the_extras_that_a_command_installs(command):
    """These need the internet, so they are not run."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"\w+", command)[2:]) <= set(project["optional-dependencies"])


def test_no_page_has_python_that_no_test_runs():
    assert {name for name, page in PAGES.items() if "```python" in page} <= {
        *WALKTHROUGHS,
        *PYTHON_ELSEWHERE,
    }
