import pytest

import lanseg.data.check
from lanseg.system.errors import LansegError
from tests.data.exports import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_what_labelling_tools_export(tmp_path_factory, case):
    root = tmp_path_factory.mktemp("set")  # A case's name in the path would pass for part of a message.
    expected = case(root)
    try:
        report = lanseg.data.check.check(root)
        refusal = " ".join([*report["errors"], *(each["problem"] for each in report["bad"])])
    except LansegError as error:
        refusal = str(error).partition("These layouts are read")[0]
    if "error" in expected:
        assert all(word.lower() in refusal.lower() for word in expected["error"]), refusal
        return
    assert not refusal
    assert [each["name"] for each in report["classes"]] == expected["classes"]
    assert {**report["counts"], "total": sum(report["counts"].values())}.items() >= expected["counts"].items()
    tolerance = 0.05 if "approximate" in expected else 0
    assert {each["name"]: each["pixels"] for each in report["classes"]} == pytest.approx(expected["pixels"], tolerance)
