import io
import sys
import time
from types import SimpleNamespace

import pytest

from lanseg.system import progress


class Tty(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_stays_off_standard_output(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(sys, "stderr", shown := Tty() if is_terminal else io.StringIO())
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.1)
    monkeypatch.setenv("TERM", "xterm")
    for number in progress.counted(range(2), 2, "Images"):
        time.sleep(0.11)
        print(number)
    assert capsys.readouterr().out == "0\n1\n"
    assert "50% Images: 1 of 2" in shown.getvalue() and ("━" in shown.getvalue()) == is_terminal


def test_a_stream_that_can_only_write_is_enough(monkeypatch):
    written = []
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=written.append, flush=lambda: None))
    progress.Terminal().say("512×128")
    assert "".join(written) == "512×128\n"
