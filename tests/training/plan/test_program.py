import dataclasses

import pytest

from lanseg.config.load import load_config
from lanseg.models.catalog import NETWORKS
from lanseg.system.builds import Gpu
from lanseg.training.plan.devices import Devices
from lanseg.training.plan.program import ProgramPlan, choose_program, default_per_device, device_capacity
from tests.system.machines import GPUS

SIZE = (1536, 512)


def machine(*names):
    gpus = tuple(Gpu(name, GPUS[name][0] << 20, float(GPUS[name][1])) for name in names)
    return Devices(len(gpus), tuple(range(len(gpus))), specs=gpus)


def config(**settings):
    return load_config(flags={key.replace("__", "."): value for key, value in settings.items()})


def test_the_default_on_the_cpu_is_the_plain_program():
    assert choose_program(config(), Devices(2), 2) == ProgramPlan()
    cuda_only = config(train__precision="float16", train__cinn=True, train__cudnn_search=True)
    assert choose_program(cuda_only, Devices(2), 2) == ProgramPlan()


def test_gpus_synchronise_batch_norm_only_for_small_batches_and_then_in_nchw():
    own = ProgramPlan(compile=True, precision="float16", channels_last=True, cudnn_search=True)
    shared, two = dataclasses.replace(own, sync_norm="native", channels_last=False), machine("T4", "T4")
    assert [choose_program(config(), two, images) for images in (1, 3, 4, 16)] == [shared, shared, own, own]
    assert choose_program(config(), machine("H100"), 1) == own
    assert choose_program(config(train__sync_norm=True), two, 16) == shared
    assert choose_program(config(train__sync_norm=False), two, 1) == own


@pytest.mark.parametrize(
    ("gpus", "settings", "precision", "channels_last"),
    [
        (["GTX 1080", "RTX 3090"], {}, "float32", False),
        (["GTX 1080"], {"train__precision": "float16"}, "float32", False),
        (["V100"], {"train__precision": "bfloat16"}, "float16", True),
        (["H100"], {"train__precision": "bfloat16"}, "bfloat16", False),
        (["H100"], {"train__precision": "float32"}, "float32", False),
        (["H100"], {"model__norm": "group"}, "float16", False),
        (["H100"], {"model__name": "mine.nets:build"}, "float16", False),
    ],
)
def test_precision_and_layout_follow_the_oldest_gpu(gpus, settings, precision, channels_last):
    plan = choose_program(config(**settings), machine(*gpus), 8)
    assert (plan.precision, plan.channels_last) == (precision, channels_last)


def test_the_default_batch_follows_the_smallest_gpu_and_the_network():
    assert [device_capacity(SIZE, config(), machine(gpu)) for gpu in ("GTX 1080", "T4", "H100")] == [2, 8, 16]
    assert default_per_device(SIZE, config(), machine("H100", "T4")) == 8
    assert device_capacity(SIZE, config(model__name="unet"), machine("T4")) == 2
    for name, entry in NETWORKS.items():
        for encoder in entry.encoders or [None]:
            assert device_capacity((256, 64), config(model__name=name, model__encoder=encoder), machine("T4")) == 16
