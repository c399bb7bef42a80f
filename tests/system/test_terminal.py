import threading

import pytest

from uqbench.system.progress import progress_bar
from uqbench.system.terminal import say, say_wrapped, show_table, silenced, warn


def print_one_of_each():
    say("a message")
    say_wrapped("a paragraph")
    warn("a warning")
    show_table(["a column"], [["a cell"]])
    with progress_bar("a bar", total=1) as bar:
        bar.update()


def test_nothing_shows_within_silenced_and_all_does_after_it(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)  # or no bar would show anyway
    with pytest.raises(KeyboardInterrupt), silenced():  # noqa: PT012
        print_one_of_each()
        raise KeyboardInterrupt
    assert tuple(capsys.readouterr()) == ("", "")

    print_one_of_each()
    shown = "".join(capsys.readouterr())
    for text in ("a message", "a paragraph", "a warning", "a cell", "a bar"):
        assert text in shown


def test_another_thread_is_not_silenced(capsys):
    thread = threading.Thread(target=say, args=["from elsewhere"])
    with silenced():
        thread.start()
        thread.join()
    assert capsys.readouterr().out == "from elsewhere\n"
