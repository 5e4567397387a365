"""The self-test at the start of a run, in this process. test_parallel.py has it on several ranks."""

import contextlib
import dataclasses

import cv2
import numpy as np
import paddle
import pytest

from lanseg.config.load import load_config
from lanseg.doctor import probes
from lanseg.models import build_model
from lanseg.models.blocks import MapLayer, separable
from lanseg.models.losses import Loss
from lanseg.models.weights import weights_of
from lanseg.system.errors import LansegError
from lanseg.training.engine import memory, self_test
from lanseg.training.engine import program as programs
from lanseg.training.engine.feed import blank_batch
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import make_variant
from lanseg.training.engine.self_test import Reference
from lanseg.training.monitor import Monitor
from lanseg.training.plan.devices import Devices, choose_devices
from lanseg.training.plan.program import ProgramPlan
from lanseg.training.plan.resume import ResumePoint
from lanseg.training.plan.run_plan import make_plan

pytestmark = [pytest.mark.core, pytest.mark.slow]
nn = paddle.nn
SHAPE = (4, 3, 32, 64)


class Notices(Monitor):
    def __init__(self):
        self.texts = []

    def warn(self, text):
        self.texts.append(text)


def checked(source, shape=SHAPE, devices=None, **options):
    notices = Notices()
    group = ProcessGroup(devices or Devices(1), 0, notices)
    return self_test.check_program(source, ProgramPlan(**options), group, shape), notices.texts


def lanelite():
    paddle.seed(0)
    return build_model("lanelite", 3)


class Own(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2D(3, 8, 3, padding=1), nn.BatchNorm2D(8), nn.ReLU(), nn.Dropout(0.3))
        self.frozen = nn.BatchNorm2D(8, use_global_stats=True)
        self.head = nn.Conv2D(11, 3, 1)

    def forward(self, x):
        return self.head(paddle.concat([self.frozen(self.body(x)), x], axis=1))


class Untraceable(Own):
    def forward(self, x):
        return Own.forward(self, paddle.to_tensor(cv2.blur(x.numpy().reshape(-1, SHAPE[3]), (3, 3))).reshape(x.shape))


def test_options_that_agree_stay_and_the_self_test_changes_nothing():
    source = lanelite()
    before = weights_of(source)
    program, notices = checked(source, compile=True, channels_last=True)
    assert (program.plan, notices) == (ProgramPlan(compile=True, channels_last=True), [])
    np.testing.assert_equal(weights_of(program.network), before)
    np.testing.assert_equal(weights_of(source), before)
    assert not any(weight.grad is not None and weight.grad.numpy().any() for weight in program.network.parameters())


def test_an_option_that_disagrees_is_dropped_and_the_other_stays(monkeypatch):
    def wrong_in_nhwc(self, x, factor):
        return nn.functional.pixel_shuffle(x.flip(3) if self._data_format == "NHWC" else x, factor, self._data_format)

    monkeypatch.setattr(MapLayer, "pixel_shuffle", wrong_in_nhwc)
    program, (notice,) = checked(lanelite(), compile=True, channels_last=True)
    assert program.plan == ProgramPlan(compile=True)
    assert all(words in notice for words in ("NHWC layout is turned off", "logits differ", "--layout nchw"))


@pytest.mark.parametrize("fault", ["gradients", "statistics", "not finite"])
def test_the_reference_sees_more_than_the_logits(fault):
    source = lanelite()
    network = make_variant(source, ProgramPlan())
    if fault == "statistics":
        for layer in programs.layers_to_synchronise(network):
            layer._momentum = 1.0
    else:
        factor = float("inf") if fault == "not finite" else -1.0
        network.stages[0][0].conv.weight.register_hook(lambda gradient: gradient * factor)
    cause = Reference(source, SHAPE).disagreement(network, network, 2.0**-11)
    assert ("statistics" if fault == "statistics" else "gradients") in cause


def test_rounding_to_half_precision_in_every_layer_agrees():
    source = lanelite()
    network = make_variant(source, ProgramPlan())
    for layer in network.sublayers():
        layer.register_forward_post_hook(lambda _, __, output: output.astype("bfloat16").astype("float32"))
    reference = Reference(source, SHAPE)
    assert reference.disagreement(network, network, 2.0**-8) is None
    network.set_state_dict(source.state_dict())
    assert "logits" in reference.disagreement(network, network, 2.0**-16)


def test_a_users_network_with_dropout_compiles_and_keeps_its_layout():
    source = Own()
    program, (notice,) = checked(source, compile=True, channels_last=True)
    assert program.plan == ProgramPlan(compile=True)
    assert "only lanseg's own networks" in notice
    assert programs.layers_to_synchronise(source) == [source.body[1]]


def test_a_users_network_that_cannot_be_traced_trains_eagerly():
    program, notices = checked(Untraceable(), compile=True, cinn=True)
    assert program.plan == ProgramPlan()
    assert [notice.partition(" is turned off")[0] for notice in notices] == ["CINN", "Compiling"]


def test_where_paddles_norm_does_not_synchronise_ours_does_and_compiling_gives_way(monkeypatch):
    monkeypatch.setattr(self_test, "native_sync_works", lambda _: False)
    monkeypatch.setattr(programs._PortableSyncNorm, "average_over_ranks", lambda _, *rows: rows)
    assert checked(Own(), compile=True, sync_norm="native")[0].plan == ProgramPlan(sync_norm="portable")


def with_memory_only_for_float16(monkeypatch, fails):
    """A GPU on which the batch fits in half precision, and on which the programs that `fails` picks are broken."""

    def forward(network, plan, inputs):
        if fails(plan):
            raise RuntimeError("a broken kernel")
        if plan.precision == "float32":
            raise MemoryError
        return network(inputs)

    monkeypatch.setattr(self_test, "forward", forward)
    monkeypatch.setattr(paddle.jit, "to_static", lambda network, **_: network)


def test_falling_back_never_needs_the_batch_to_fit_in_float32(monkeypatch):
    with_memory_only_for_float16(monkeypatch, lambda plan: plan.compile and plan.precision == "float16")
    program, (notice,) = checked(lanelite(), compile=True, precision="float16", channels_last=True)
    assert program.plan == ProgramPlan(precision="float16", channels_last=True)
    assert "Compiling is turned off" in notice and "a broken kernel" in notice


def test_memory_that_runs_out_because_an_option_failed_names_that_failure(monkeypatch):
    with_memory_only_for_float16(monkeypatch, lambda plan: plan.precision == "float16")
    with pytest.raises(LansegError, match="after the self-test failed on rank 0: RuntimeError: a broken kernel"):
        checked(lanelite(), compile=True, precision="float16")


def test_validation_and_the_teacher_run_the_ema_in_the_precision_of_training(monkeypatch):
    metadata, group = probes._metadata("lanelite", "batch", {}), ProcessGroup(Devices(1), 0, Monitor())
    step, used = probes._train_step(metadata, group, blank_batch(metadata, (32, 32), 2)), []
    step.program, images = ProgramPlan(precision="float16"), paddle.randn([1, 3, 32, 32])
    monkeypatch.setattr(programs, "autocast", lambda precision: contextlib.nullcontext(used.append(precision)))
    assert np.array_equal(step.predict(images).numpy(), step.ema_network(images).numpy())
    assert used == ["float16"] and not step.ema_network.training


def test_depthwise_convolutions_that_go_to_cudnn_compute_the_same():
    source = nn.Sequential(*(separable(4, 4, "group", **each) for each in ({}, {"stride": 2}, {"dilation": 2})))
    network, inputs = make_variant(source, ProgramPlan(precision="float16")), paddle.randn([2, 4, 8, 8])
    assert [each[0].conv._op_type for each in network] == ["conv2d", "depthwise_conv2d", "depthwise_conv2d"]
    np.testing.assert_allclose(network(inputs).numpy(), source(inputs).numpy(), atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["lanelite", "deeplabv3p", "pannet", "unet"])
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_each_choice_holds_on_a_gpu(name, precision, channels_last):
    devices, before = choose_devices("1", [], pytest.fail), paddle.get_device()
    if devices.specs[0].capability < (7 if precision == "float16" else 8):
        pytest.skip(f"the GPU has no {precision}")
    wanted = ProgramPlan(compile=True, precision=precision, channels_last=channels_last, cudnn_search=True)
    paddle.set_device("gpu:0")
    try:
        program, notices = checked(build_model(name, 3), (4, 3, 128, 384), devices, **dataclasses.asdict(wanted))
    finally:
        paddle.set_device(before)
    assert not program.failures, notices


def test_the_memory_search_measures_the_program_that_will_train(roads, tmp_path, monkeypatch):
    tried, real = [], memory.make_variant

    def make(source, plan, *, exchanges):
        tried.append((plan.compile, plan.channels_last, exchanges))
        return real(source, plan, exchanges=exchanges)

    monkeypatch.setattr(memory, "make_variant", make)
    flags = {"model.name": "lanelite", "geometry.size": "64x32", "data.path": str(roads), "train.batch_size": 1}
    flags |= {"train.batch_per_device": "auto", "train.compile": True, "train.layout": "nhwc"}
    plan = make_plan(ResumePoint(load_config(flags=flags)), tmp_path, Devices(1), Monitor())
    fitted = memory.fit_to_memory(plan, Loss(plan.config.loss, np.ones(3)), ProcessGroup(Devices(1), 0, Monitor()))
    assert set(tried) == {(True, True, False)}
    assert fitted.stages[0].batch.per_device == 1
