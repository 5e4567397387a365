"""Choosing devices. The GPUs are made up; everything else is real."""

import types

import pytest

from lanseg.config.request import Request
from lanseg.doctor import checks
from lanseg.system import hardware
from lanseg.system.builds import BUILDS, CPU_BUILD, GPU_BUILD
from lanseg.system.errors import LansegError
from lanseg.training.launch.supervisor import rank_environments
from lanseg.training.monitor import Monitor
from lanseg.training.plan import devices
from lanseg.training.plan.devices import choose_devices
from lanseg.training.run import open_run
from tests.system.machines import plug_in


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def build(gpus, gpu="RTX 3090", cuda="12.8", builds=(GPU_BUILD,)):
        plug_in(tmp_path, monkeypatch, *[gpu] * gpus, cuda=cuda)
        monkeypatch.setattr(hardware, "paddle_builds", lambda: dict.fromkeys(builds, "3.3.1"))
        monkeypatch.setattr(hardware, "installed_gpu_build", lambda: None)
        monkeypatch.setattr(hardware, "cuda_gpus", hardware.nvidia_gpus if builds == (GPU_BUILD,) else list)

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
    machine(gpus=4)
    chosen = choose_devices(request_, [], pytest.fail)
    assert (chosen.ranks, chosen.gpus, len(chosen.specs)) == (ranks, gpus, len(gpus))


@pytest.mark.parametrize(("free", "disabled"), [(64 << 20, "1"), (1 << 30, None)])
def test_a_container_with_little_shared_memory(machine, monkeypatch, free, disabled):
    machine(gpus=2)
    monkeypatch.delenv("NCCL_SHM_DISABLE", raising=False)
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=free))
    environments = rank_environments(choose_devices("auto", [], pytest.fail))
    assert [each.get("NCCL_SHM_DISABLE") for each in environments] == [disabled] * 2


@pytest.mark.parametrize(
    ("request_", "cause"),
    [("3", "not there"), ("0,2", "not there"), ("1,1", "twice"), ("0", "not understood"), ("tpu", "not understood")],
)
def test_a_request_that_cannot_be_met(machine, request_, cause):
    machine(gpus=2)
    with pytest.raises(LansegError, match=cause):
        choose_devices(request_, [], pytest.fail)


@pytest.mark.parametrize(
    ("gpu", "cuda", "flavour"), [("RTX 3090", "12.8", "cu126"), ("RTX 5090", "13.0", "cu129"), ("T4", "11.8", "cu118")]
)
def test_a_gpu_with_the_cpu_build_gets_the_install_line(machine, gpu, cuda, flavour):
    machine(1, gpu, cuda, builds=(CPU_BUILD,))
    notices = []
    assert not choose_devices("auto", [], notices.append).on_gpu
    assert "TRAINING ON THE CPU" in notices[0]
    finding = checks.check_build()
    assert finding.status == "FAILED"
    assert all(f"/{flavour}/ " in text for text in (notices[0], finding.detail))


def test_a_build_without_kernels_for_a_chosen_gpu_is_refused(machine, monkeypatch):
    machine(gpus=2, gpu="H100")
    monkeypatch.setattr(hardware, "installed_gpu_build", lambda: BUILDS[-1])
    assert not choose_devices("cpu", [], pytest.fail).on_gpu
    for request in ("auto", "1"):
        with pytest.raises(LansegError, match="no kernels for the H100"):
            choose_devices(request, [], pytest.fail)


@pytest.mark.parametrize(("batches", "ranks"), [([], 4), ([4], 2), ([6], 3), ([5], 1), ([8, 2], 1)])
def test_automatic_cpu_ranks_divide_the_batch(machine, monkeypatch, batches, ranks):
    machine(gpus=0)
    monkeypatch.setattr(devices, "usable_cores", lambda: 16)
    assert choose_devices("auto", batches, pytest.fail).ranks == ranks


def test_without_collectives_one_device_works_and_two_are_refused(machine, monkeypatch):
    machine(gpus=2)
    monkeypatch.setattr(devices, "_has_collectives", lambda: False)
    assert choose_devices("1", [], pytest.fail).ranks == 1
    with pytest.raises(LansegError, match="only on Linux"):
        choose_devices("auto", [], pytest.fail)


def test_a_precision_that_the_gpu_lacks_draws_a_warning(machine, roads, tmp_path):
    machine(gpus=1, gpu="V100")
    request = Request(flags={"model": "lanelite", "data": str(roads), "precision": "bfloat16"})
    with (
        pytest.warns(UserWarning, match="bfloat16 needs capability 8.0, so float16 is used"),
        open_run(request, tmp_path / "run", False, False, Monitor()) as plan,
    ):
        assert (plan.program.precision, plan.pipeline) == ("float16", "device")
