import pytest

from scripts.pages import fill


@pytest.mark.parametrize("old", ["", "| old |\n"])
def test_filling_a_table_leaves_the_rest_of_the_page(tmp_path, old):
    page, rest = tmp_path / "page.md", "<!-- end -->\nText.\n<!-- second -->\n<!-- end -->\n"
    page.write_text(f"<!-- first -->\n{old}{rest}")
    fill(page, {"first": r"| a\1 |", "absent": "| b |"})
    assert page.read_text() == f"<!-- first -->\n| a\\1 |\n{rest}"
