"""The device pipeline within a run."""

import contextlib
import dataclasses
import shutil
import time

import cv2
import numpy as np
import paddle
import pytest

from lanseg.config.load import load_config
from lanseg.config.schema import BirdsEye
from lanseg.models import on_device
from lanseg.training.engine import feed as feeding
from lanseg.training.engine import self_test
from lanseg.training.engine.feed import Feed, WaitNotice
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.validation import Validator
from lanseg.training.monitor import Monitor
from lanseg.training.plan.devices import Devices
from lanseg.training.plan.resume import ResumePoint
from lanseg.training.plan.run_plan import make_plan

pytestmark = pytest.mark.core
VIEW = BirdsEye(source=((30, 10), (70, 10), (100, 50), (0, 50)), target=((0.1, 0), (0.9, 0), (0.9, 1), (0.1, 1)))


class Listener(Monitor):
    def __init__(self):
        self.warnings = []

    def warn(self, text):
        self.warnings.append(text)


@pytest.fixture(scope="module")
def plan(roads, tmp_path_factory):
    """Its validation frames have three sizes."""
    root = shutil.copytree(roads, tmp_path_factory.mktemp("mixed") / "roads")
    for name, size in (("val1.png", (233, 101)), ("val2.png", (57, 31))):
        for file in (root / "val" / "images" / name, root / "val" / "masks" / name):
            picture = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
            cv2.imwrite(str(file), cv2.resize(picture, size, interpolation=cv2.INTER_NEAREST))
    settings = [f"data.path={root}", "model.name=lanelite", "geometry.size=64x32", "geometry.crop_top=0"]
    config = load_config(assignments=[*settings, "train.batch_size=2", "data.pipeline=device", "data.workers=2"])
    return make_plan(ResumePoint(config), root.parent / "run", Devices(1), Listener())


@pytest.fixture
def group():
    return ProcessGroup(Devices(1), 0, Listener())


def bright_is_a_line(inputs):
    line = (inputs.mean(axis=1, keepdim=True) - 0.4) * 4
    side = paddle.linspace(-1, 1, inputs.shape[3])
    return paddle.concat([-line, line - side, line + side], axis=1)


@pytest.mark.parametrize("change", [{}, {"crop_top": 13, "crop_bottom": 4}, {"birds_eye": VIEW}])
def test_validation_gives_what_the_hosts_gives(plan, group, change):
    metadata = plan.metadata.model_copy(update={"geometry": plan.metadata.geometry.model_copy(update=change)})
    host, device = (
        Validator(bright_is_a_line, dataclasses.replace(plan, pipeline=each, best_by="lane_f1"), group).run(metadata)
        for each in ("host", "device")
    )
    assert host.scores["foreground_miou"] > 0.5
    assert np.abs(device.confusion - host.confusion).sum() <= (20 if "birds_eye" in change else 0)
    assert device.confusion.sum(axis=1).tolist() == host.confusion.sum(axis=1).tolist()
    assert device.score == device.scores["lane_f1"] == host.score > 0.5
    for ours, theirs in zip(device.worst, host.worst, strict=True):
        assert ours.name == theirs.name
        assert (ours.predicted != theirs.predicted).sum() <= 10


def test_a_second_validation_decodes_only_the_frames_that_it_draws(plan, group, monkeypatch):
    validator, decoded, decode = Validator(bright_is_a_line, plan, group), [], cv2.imdecode
    first = validator.run(plan.metadata)
    assert first.score == first.scores["foreground_miou"]
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: decoded.append(decode(*arguments)) or decoded[-1])
    assert validator.run(plan.metadata).scores == first.scores
    assert sum(each.ndim == 3 for each in decoded) == len(first.worst) < len(plan.data.dataset.val)


@pytest.mark.parametrize("pipeline", ["host", "device"])
def test_validation_takes_logits_in_half_precision(plan, group, pipeline):
    def network(inputs):
        return bright_is_a_line(inputs).astype("float16")

    assert Validator(network, dataclasses.replace(plan, pipeline=pipeline), group).run(plan.metadata).score > 0.5


def test_the_feed_gives_each_pipeline_the_same_samples_and_reads_nothing_back(plan, group, monkeypatch):
    steps = {}
    with monkeypatch.context() as patch:
        for name in ("numpy", "item", "tolist", "__bool__", "__float__", "__int__"):
            patch.setattr(paddle.Tensor, name, None)
        for pipeline in ("host", "device"):
            changed = dataclasses.replace(plan, pipeline=pipeline)
            with contextlib.closing(Feed(changed, plan.stages[0], 6, group)) as feed:
                steps[pipeline] = [(each.inputs(), each.target()) for _ in range(12) for each in feed.take()]
    for (inputs, target), (host_inputs, host_target) in zip(steps["device"], steps["host"], strict=True):
        assert np.abs((inputs - host_inputs).numpy()).mean() < 0.05
        assert np.abs((target - host_target).numpy())[:, 1:].max() < 0.04


def with_data_keys(plan, **keys):
    config = plan.config.replace(data=plan.config.data.replace(**keys))
    return dataclasses.replace(plan, metadata=plan.metadata.model_copy(update={"config": config}))


@pytest.fixture
def on_four_cores(plan, monkeypatch):
    monkeypatch.setattr(Devices, "cores_per_rank", 4)

    def build(pipeline="device", gpus=(0,), workers=4, cache=True):
        changed = with_data_keys(plan, workers=workers, cache=cache)
        return dataclasses.replace(changed, pipeline=pipeline, devices=Devices(1, gpus))

    return build


def notices(plan, *stretches):
    """Each stretch is its seconds, the fraction of them spent waiting, and whether it is in the first pass."""
    notice = WaitNotice(plan)
    told = (notice.add(fraction, 1, first) for seconds, fraction, first in stretches for _ in range(seconds))
    return [each for each in told if each]


def test_a_tenth_is_the_limit_and_it_is_said_once(on_four_cores):
    assert not notices(on_four_cores(), (200, 0.09, False))
    (notice,) = notices(on_four_cores(), (90, 0.0, False), (200, 0.12, False))
    assert "12%" in notice


def test_the_first_pass_is_judged_apart(on_four_cores):
    assert not notices(on_four_cores(), (20, 0.9, True), (200, 0.02, False))
    first, later = notices(on_four_cores(), (70, 0.9, True), (70, 0.3, False))
    assert "first pass" in first
    assert "first pass" not in later


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"pipeline": "host"}, "with --set data.pipeline=device."),
        ({"cache": False, "workers": 1}, "with --set data.cache=true --set data.workers=4."),
        ({"workers": 16}, "with --set data.workers=4."),
        ({}, "each GPU more CPU cores than its 4"),
        ({"pipeline": "host", "gpus": (), "workers": 2}, "each rank more CPU cores"),
    ],
)
def test_the_notice_names_what_would_help(on_four_cores, change, advice):
    assert advice in notices(on_four_cores(**change), (30, 0.5, False))[0]


def test_a_slow_reader_draws_one_notice(plan, group, monkeypatch):
    monkeypatch.setattr(feeding, "_JUDGED_SECONDS", 0.1)
    dataset = plan.data.dataset
    slow = dataclasses.replace(dataset, read_label=lambda *given: time.sleep(0.02) or dataset.read_label(*given))
    starved = dataclasses.replace(plan, data=dataclasses.replace(plan.data, dataset=slow))
    starved = with_data_keys(starved, cache=False, workers=0)
    with contextlib.closing(Feed(starved, plan.stages[0], 0, group)) as feed:
        for _ in range(8):
            feed.take()
            assert 0.04 <= feed.lap(0.06) <= 0.06
    (notice,) = group.monitor.warnings
    assert "--set data.cache=true" in notice


@pytest.mark.parametrize("gpu", [None, pytest.param(0, marks=pytest.mark.gpu)])
def test_the_self_test_passes(plan, gpu):
    group = ProcessGroup(Devices(1, () if gpu is None else (gpu,)), 0, Listener())
    try:
        assert self_test.check_pipeline(plan, group).pipeline == "device", group.monitor.warnings
    finally:
        paddle.set_device("cpu")


@pytest.mark.parametrize(
    ("module", "name", "broken", "cause"),
    [
        (on_device, "_sample", lambda real: lambda *given: real(*given).roll(1, 3), "samples differ"),
        (on_device, "_sample_scores", lambda real: lambda *given: real(*given).roll(1, 2), "counts differ"),
        (on_device, "_blur", lambda real: lambda *given: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_device_that_fails_the_self_test_leaves_the_work_to_the_host(
    plan, group, monkeypatch, module, name, broken, cause
):
    monkeypatch.setattr(module, name, broken(getattr(module, name)))
    assert self_test.check_pipeline(plan, group).pipeline == "host"
    assert cause in group.monitor.warnings[0]
