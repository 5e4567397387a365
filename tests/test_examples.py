import json
import runpy
import sys

import pytest

from tests.training.runs import ROOT, TINY

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.py")), ids=lambda file: file.stem)
def test_an_example_runs_and_learns(file, roads, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(file.parent)
    monkeypatch.setattr(sys, "argv", [str(file), str(roads)])
    runpy.run_path(str(file), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    (score,) = (line.rpartition(" ")[2] for line in lines if "IoU:" in line or "grid:" in line)
    assert float(score) > 0.15


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_the_notebook_runs_from_top_to_bottom(roads, tmp_path, monkeypatch, capsys):
    """In this environment, with a tiny run. Its installer only says what it would do."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = json.loads((ROOT / "examples" / "quickstart.ipynb").read_text(encoding="utf-8"))["cells"]
    names, pictures = {}, []
    monkeypatch.setattr("matplotlib.pyplot.imshow", pictures.append)
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")  # As Colab sets it.
    for cell in (each for each in cells if each["cell_type"] == "code"):
        source, tags = "".join(cell["source"]), cell["metadata"].get("tags", [])
        source = source.replace('"install.py", "--venv"', '"install.py", "--dry-run", "--venv"')
        exec(source.replace('"doctor"', '"doctor", "--devices", "cpu"'), names)
        if "parameters" in tags:
            names |= {"SOURCE": str(ROOT), "DATA": str(roads), "TRAIN_FLAGS": [*TINY, "--steps", 2]}
        if "install" in tags:
            names["PYTHON"] = sys.executable
    output = capsys.readouterr().out
    assert f"Environment: {tmp_path}/lanseg-source/.venv" in output and "Every check passed" in output
    assert (tmp_path / "lanseg-source" / "lanseg" / "data" / "__init__.py").exists()
    assert [picture.ndim for picture in pictures] == [3, 3]
    assert len(eval(source.splitlines()[-1], names)._repr_html_()) > 1000
