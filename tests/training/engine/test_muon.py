import pytest

from tests.training.runs import TINY, fault, flat, last, train

SHARE_AND_COUNT = """
from lanseg.training.engine import optimizer as muon
muon._WORTH_SHARING = {least}
real = muon.orthogonalize
def counted(matrix):
    with open({log!r}, "a") as file:
        file.write(os.environ["PADDLE_TRAINER_ID"])
    return real(matrix)
muon.orthogonalize = counted
"""


@pytest.mark.core
def test_ranks_that_share_the_matrices_do_each_once_and_get_the_same_bits(roads, tmp_path):
    for name, least in (("shared", 0), ("apart", 1e30)):
        env = fault(tmp_path / name, None, SHARE_AND_COUNT.format(least=least, log=str(tmp_path / name / "log")))
        train(*TINY, "--data", roads, "--devices", "cpu:2", "--steps", 2, "--out", tmp_path / name / "run", env=env)
    shared, apart = ((tmp_path / name / "log").read_text() for name in ("shared", "apart"))
    assert set(shared) == {"0", "1"} and 2 * len(shared) == len(apart)
    ours, theirs = (flat(last(tmp_path / name / "run").state) for name in ("shared", "apart"))
    assert ours.tobytes() == theirs.tobytes()
