import sys

import numpy as np
import pytest

from lanseg.doctor import checks
from lanseg.doctor.checks import Timing, alternatives, check_devices, compare, find_best
from lanseg.system import builds, hardware
from lanseg.system.errors import LansegError
from lanseg.training.plan.devices import Devices
from tests.system.machines import plug_in
from tests.training.runs import fault, finish, start

DOCTOR = [sys.executable, "-m", "lanseg", "doctor"]


@pytest.mark.parametrize(("gpu", "status"), [("P100", "FAILED"), ("RTX 4090", "ok"), ("H100", "FAILED")])
def test_it_knows_the_gpus_of_the_default_wheel(tmp_path, monkeypatch, gpu, status):
    plug_in(tmp_path, monkeypatch, gpu)
    monkeypatch.setattr(builds, "installed_gpu_build", lambda: builds.BUILDS[-1])
    monkeypatch.setattr(hardware, "paddle_builds", lambda: {builds.GPU_BUILD: "2.6.2"})
    assert checks.check_build().status == status
    monkeypatch.setattr(hardware, "paddle_builds", lambda: {builds.GPU_BUILD: "2.6.2", builds.CPU_BUILD: "3.3.1"})
    assert "both builds" in checks.check_build().detail


@pytest.mark.parametrize(("gpus", "status"), [(1, "info"), (2, "FAILED")])
def test_only_several_gpus_need_nccl(tmp_path, monkeypatch, gpus, status):
    plug_in(tmp_path, monkeypatch, *["T4"] * gpus)
    monkeypatch.setattr(hardware, "cuda_library_versions", lambda: {"cuDNN": 8906, "NCCL": None})
    finding = checks.check_libraries()
    assert finding.status == status
    assert "cuDNN 8906, NCCL not found" in finding.detail


def test_the_best_flags_are_those_that_gain_and_agree():
    def time(settings):
        if "train.cinn" in settings:
            raise LansegError("Rank 0 was killed by SIGABRT")
        gains = {"train.layout": 1.3, "train.precision": 2.0, "train.cudnn_search": 1.02, "train.compile": 1.2}
        return Timing("", 100 * np.prod([gains[key] for key in settings]), "train.precision" not in settings)

    devices = Devices(1, (0,), specs=(builds.Gpu("A100", 40 << 30, 8.0),))
    *tried, best = find_best(alternatives(devices, has_cinn=True), Timing("", 100, True), time)
    assert best.detail == "--layout nchw --no-compile, for 1.56× the default's speed"
    assert "failed its self-test" in tried[1].detail
    assert "SIGABRT" in tried[-1].detail


@pytest.mark.parametrize(("found", "expected"), [([np.nan], [1.0]), ([0.0], [0.0]), ([1.1], [1.0])])
def test_a_comparison_can_fail(found, expected):
    assert compare("", np.array(found), np.array(expected), 0.01).status == "FAILED"


@pytest.mark.parametrize("request_", ["cpu:2", pytest.param("auto", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_the_machine_passes_its_checks(request_, monkeypatch):
    if request_ == "cpu:2":  # Each option starts new ranks. The notebook's test times them all, on one rank.
        monkeypatch.setattr(checks, "alternatives", lambda *_: {"--layout nhwc": {"train.layout": "nhwc"}})
    findings = list(check_devices(request_))
    assert not [finding for finding in findings if finding.status == "FAILED"]
    passed = " ".join(finding.name for finding in findings if finding.status == "ok")
    wanted = ["gpu:0"] if request_ == "auto" else ["all-reduce", "2 CPU ranks against one, batch norm"]
    assert all(name in passed for name in ["against NumPy", "full precision, compiled, backward", *wanted])
    print(*findings, sep="\n")  # For the report of `make test-gpu`.
    if request_ == "cpu:2":
        details = {each.name: each.detail for each in findings}
        assert (
            "synchronised" in details["speed with --sync-norm"]
            and "synchronised" not in details["speed on 2 CPU ranks"]
        )
    assert findings[-1].name.startswith("best flags")
    assert any(each.name.startswith("speed with") and "images/s" in each.detail for each in findings)


@pytest.mark.slow
def test_the_doctor_catches_a_device_that_computes_rubbish(tmp_path):
    wrong = "F = paddle.nn.functional; real = F.conv2d; F.conv2d = lambda *a, **k: real(*a, **k) * 1.01"
    output = finish(start("--devices", "cpu", command=DOCTOR, env=fault(tmp_path, 0, wrong)), 1)
    assert "FAILED  cpu rank 0, convolution against NumPy" in output
    assert output.count("```") == 2
