"""Choosing devices, and the doctor. The cards are made up; everything else is real."""

import os
import sys
import types

import numpy as np
import pytest

from lanseg.doctor import installation
from lanseg.doctor.findings import compare
from lanseg.doctor.proof import prove
from lanseg.system import hardware
from lanseg.system.errors import LansegError
from lanseg.trainer.launch.ranks import rank_environments
from lanseg.trainer.plan import devices
from lanseg.trainer.plan.devices import choose_devices
from tests.trainer.runs import fault, train

DOCTOR = [sys.executable, "-m", "lanseg", "doctor"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def build(cards, capability="8.6", cuda="12.8", builds=(hardware.GPU_BUILD,)):
        rows = f"Fast Card, 24576 MiB, 570.1, {capability}\\n" * cards
        program = tmp_path / "nvidia-smi"
        program.write_text(f'#!/bin/sh\nif [ $# = 0 ]; then echo "CUDA Version: {cuda}"; else printf "{rows}"; fi\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(hardware, "paddle_builds", lambda: dict.fromkeys(builds, "3.3.1"))
        monkeypatch.setattr(hardware, "visible_gpu_count", lambda _: cards if builds == (hardware.GPU_BUILD,) else 0)

    return build


@pytest.mark.parametrize(
    ("request_", "ranks", "gpus"),
    [
        ("auto", 4, (0, 1, 2, 3)),
        ("2", 2, (0, 1)),
        ("0,2", 2, (0, 2)),
        ("3,", 1, (3,)),
        ("cpu", 1, ()),
        ("cpu:3", 3, ()),
    ],
)
def test_each_way_to_ask(machine, request_, ranks, gpus):
    machine(cards=4)
    chosen = choose_devices(request_, [], pytest.fail)
    assert (chosen.ranks, chosen.gpus) == (ranks, gpus)


@pytest.mark.parametrize(("free", "disabled"), [(64 << 20, "1"), (1 << 30, None)])
def test_a_container_with_little_shared_memory(machine, monkeypatch, free, disabled):
    machine(cards=2)
    monkeypatch.delenv("NCCL_SHM_DISABLE", raising=False)
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=free))
    environments = rank_environments(choose_devices("auto", [], pytest.fail))
    assert [each.get("NCCL_SHM_DISABLE") for each in environments] == [disabled] * 2


@pytest.mark.parametrize(
    ("request_", "cause"),
    [("3", "not there"), ("0,2", "not there"), ("1,1", "twice"), ("0", "not understood"), ("tpu", "not understood")],
)
def test_a_request_that_cannot_be_met(machine, request_, cause):
    machine(cards=2)
    with pytest.raises(LansegError, match=cause):
        choose_devices(request_, [], pytest.fail)


@pytest.mark.parametrize(
    ("capability", "cuda", "flavour"), [("8.6", "12.8", "cu126"), ("12.0", "13.0", "cu129"), ("7.5", "11.8", "cu118")]
)
def test_a_card_with_the_cpu_build_gets_the_install_line(machine, capability, cuda, flavour):
    machine(1, capability, cuda, builds=(hardware.CPU_BUILD,))
    notices = []
    assert not choose_devices("auto", [], notices.append).on_gpu
    assert "TRAINING ON THE CPU" in notices[0]
    finding = installation.check_build()
    assert finding.status == "FAILED"
    assert all(text.endswith(f"/{flavour}/") for text in (notices[0], finding.detail))


def test_the_doctor_sees_two_builds_and_one_too_old(machine, monkeypatch):
    machine(1, builds=(hardware.CPU_BUILD, hardware.GPU_BUILD))
    assert "both builds" in installation.check_build().detail
    monkeypatch.setattr(installation, "_build_cuda", lambda: (11, 8))
    machine(1, capability="9.0")
    assert "too old for these cards" in installation.check_build().detail
    machine(1, capability="8.6")
    assert installation.check_build().status == "ok"


@pytest.mark.parametrize(("batches", "ranks"), [([], 4), ([4], 2), ([6], 3), ([5], 1), ([8, 2], 1)])
def test_automatic_cpu_ranks_divide_the_batch(machine, monkeypatch, batches, ranks):
    machine(cards=0)
    monkeypatch.setattr(devices, "usable_cores", lambda: 16)
    assert choose_devices("auto", batches, pytest.fail).ranks == ranks


def test_without_collectives_one_device_works_and_two_are_refused(machine, monkeypatch):
    machine(cards=2)
    monkeypatch.setattr(devices, "_has_collectives", lambda: False)
    assert choose_devices("1", [], pytest.fail).ranks == 1
    with pytest.raises(LansegError, match="only on Linux"):
        choose_devices("auto", [], pytest.fail)


@pytest.mark.parametrize(("found", "expected"), [([np.nan], [1.0]), ([0.0], [0.0]), ([1.1], [1.0])])
def test_a_comparison_can_fail(found, expected):
    assert compare("", np.array(found), np.array(expected), 0.01).status == "FAILED"


@pytest.mark.parametrize("request_", ["cpu:2", pytest.param("auto", marks=pytest.mark.gpu)])
def test_the_machine_is_proved(request_):
    findings = list(prove(request_))
    assert not [finding for finding in findings if finding.status == "FAILED"]
    passed = " ".join(finding.name for finding in findings if finding.status == "ok")
    wanted = ["mixed precision, compiled"] if request_ == "auto" else ["all-reduce", "2 CPU ranks against one"]
    assert all(name in passed for name in ["against NumPy", "full precision, compiled, backward", *wanted])


def test_the_doctor_catches_a_device_that_computes_rubbish(tmp_path):
    wrong = "F = paddle.nn.functional; real = F.conv2d; F.conv2d = lambda *a, **k: real(*a, **k) * 1.01"
    output = train("--devices", "cpu", command=DOCTOR, env=fault(tmp_path, 0, wrong), status=1)
    assert "FAILED  cpu rank 0, convolution against NumPy" in output
    assert output.count("```") == 2
