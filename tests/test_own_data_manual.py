"""The worked examples of docs/own-data.md, in order, with a few steps of training each."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import torch

from tests.support import QUICK, ROOT

BLOCKS = re.findall(
    r"```(python|sh)\n(.*?)```", (ROOT / "docs" / "own-data.md").read_text("utf-8"), re.DOTALL
)


@pytest.mark.parametrize("pretrained", [False, True], ids=["offline", "pretrained"])
def test_the_examples_run(cli, request, monkeypatch, tmp_path, pretrained):
    if pretrained:
        request.getfixturevalue("resnet_weights")
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("my_nets", None))
    namespace = {}
    torch.manual_seed(0)  # the page saves an untrained network
    for language, code in BLOCKS:
        if module := re.match(r"# (\w+\.py)\n", code):
            Path(module[1]).write_text(code)
        elif language == "python":
            exec(code, namespace)
        elif "backbone=pretrained" in code and pretrained:
            cli(*shlex.split(code)[1:], *QUICK, "backbone.size=16")
            return
        elif "backbone=pretrained" not in code and not pretrained:
            for line in code.splitlines():
                words = [next(Path().glob(w)) if "*" in w else w for w in shlex.split(line)[1:]]
                cli(*words, *(() if words[0] == "predict" else QUICK))
    assert Path("predictions.csv").is_file()
