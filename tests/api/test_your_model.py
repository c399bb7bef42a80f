"""The example in docs/your-model.md, as it is printed there."""

import re

import uqbench
from tests.support import ROOT


def test_the_wrapped_forest_is_right_and_opens_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/your-model.md").read_text("utf-8"), {}
    exec(*re.findall(r"```python\n(.*?)```", page, re.DOTALL), names)
    again = uqbench.load("wrapped", trust_code=True).predict(names["new"])
    assert again.to_frame().equals(names["answers"])
    assert (again.labels == names["y"][names["new"].index]).mean() > 0.9
