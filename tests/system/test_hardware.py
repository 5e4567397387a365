import functools

import pytest

from lanseg.system import builds, cuda_libraries, hardware
from lanseg.system.builds import Gpu
from lanseg.system.errors import LansegError
from tests.system.machines import plug_in, record_paddle


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return functools.partial(plug_in, tmp_path, monkeypatch)


@pytest.fixture
def old_wheel(tmp_path, monkeypatch):
    record_paddle(tmp_path / "site", "paddlepaddle-gpu", "2.6.2", "11.8")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(hardware, "cuda_gpus", list)


@pytest.mark.parametrize(
    ("visible", "names"),
    [("1", ["H100"]), ("1, 0", ["H100", "T4"]), ("", []), ("-1", []), ("7", []), ("GPU-1a", ["H100"])],
)
def test_only_visible_gpus_count(machine, monkeypatch, visible, names):
    machine("T4", "H100")
    assert hardware.nvidia_gpus() == [Gpu("T4", 15360 << 20, 7.5), Gpu("H100", 81559 << 20, 9.0)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.name for gpu in hardware.nvidia_gpus()] == names


@pytest.mark.parametrize(("gpu", "flavour"), [("P100", "cu118"), ("H100", "cu126"), ("RTX 5090", "cu129")])
def test_a_build_without_kernels_is_refused_with_the_install_line(machine, old_wheel, gpu, flavour):
    machine(gpu)
    install = rf"pip uninstall.*--no-deps -i \S*/{flavour}/ \S+ && pip install setuptools \S+<3.4\S$"
    with pytest.raises(LansegError, match=rf"(?s)2\.6\.2 .* no kernels for the {gpu}.*{install}"):
        hardware.require_kernels()


def test_only_the_gpus_in_use_need_kernels_by_cudas_numbers(machine, old_wheel, monkeypatch):
    machine("RTX 4090", "H100")
    monkeypatch.setattr(hardware, "cuda_gpus", lambda: hardware.nvidia_gpus()[::-1])
    hardware.require_kernels([1])
    for gpus in ([0], None):
        with pytest.raises(LansegError, match="H100"):
            hardware.require_kernels(gpus)


def test_a_wheels_own_list_outranks_the_table(tmp_path, monkeypatch):
    record_paddle(tmp_path, "paddlepaddle-gpu", "3.3.0", "12.6", [75, 80])
    monkeypatch.syspath_prepend(tmp_path)
    build = builds.installed_gpu_build()
    assert [build.has_kernels(Gpu("", 0, capability)) for capability in (7.0, 7.5, 8.9, 9.0)] == [0, 1, 1, 0]
    assert "too old" in build.mismatch([Gpu("", 0, 8.0)], (11, 8))


def test_libraries_are_linked_under_both_names(tmp_path, monkeypatch):
    (library := tmp_path / "libnvrtc.so.11.2").write_text("code")
    monkeypatch.setenv("LANSEG_CACHE", str(tmp_path / "cache"))
    for _ in range(2):
        links = {link.name: link.read_text() for link in cuda_libraries.link_folder([library]).iterdir()}
        assert links == {"libnvrtc.so": "code", "libnvrtc.so.11.2": "code"}
    monkeypatch.setenv("LANSEG_CACHE", str(library))
    with pytest.raises(LansegError, match="Set LANSEG_CACHE"):
        cuda_libraries.link_folder([library])
