import sys

import pytest

from tests.training.runs import ROOT, train


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.py")), ids=lambda file: file.stem)
def test_an_example_runs_and_learns(file, roads, tmp_path):
    output = train(roads, command=[sys.executable, str(file)], cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})
    (score,) = (line.rpartition(" ")[2] for line in output.splitlines() if "IoU:" in line or "grid:" in line)
    assert float(score) > 0.15
