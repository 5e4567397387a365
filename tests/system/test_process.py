import subprocess

import pytest

from lanseg.system.process import python_command


@pytest.mark.slow
def test_a_new_python_finds_the_users_modules_but_no_library_among_them(tmp_path, monkeypatch):
    (tmp_path / "colorsys.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "mine.py").write_text("import colorsys, lanseg\ndef greet(name): print('hello', name)")
    monkeypatch.chdir(tmp_path)
    (scripts := tmp_path / "scripts").mkdir()
    for name in ("colorsys", "mine"):
        (scripts / f"{name}.py").write_text("raise SystemExit('shadowed by the folder of the script')")
    monkeypatch.syspath_prepend(scripts)
    assert subprocess.check_output(python_command("mine:greet", "a b"), text=True) == "hello a b\n"
