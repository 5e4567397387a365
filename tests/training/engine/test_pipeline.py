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
from lanseg.models import augment, scoring
from lanseg.training.engine import feed as feeding
from lanseg.training.engine import self_test
from lanseg.training.engine.feed import Feed
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.validation import Validator
from lanseg.training.monitor import Monitor
from lanseg.training.plan.devices import Devices
from lanseg.training.plan.resume import ResumePoint
from lanseg.training.plan.run_plan import make_plan
from tests.training.runs import TINY, assert_identical, fit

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
def test_validation_runs_the_network_in_mixed_precision(plan, group, pipeline):
    inside = []

    @contextlib.contextmanager
    def autocast():
        inside.append(True)
        yield
        inside.pop()

    def network(inputs):
        assert inside
        return bright_is_a_line(inputs).astype("float16")

    assert (
        Validator(network, dataclasses.replace(plan, pipeline=pipeline), group, autocast).run(plan.metadata).score > 0.5
    )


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


def test_a_slow_reader_draws_one_notice(plan, group, monkeypatch):
    monkeypatch.setattr(feeding, "_JUDGED_SECONDS", 0.1)
    dataset = plan.data.dataset
    slow = dataclasses.replace(dataset, read_label=lambda *given: time.sleep(0.02) or dataset.read_label(*given))
    starved = dataclasses.replace(plan, data=dataclasses.replace(plan.data, dataset=slow), cache=False, workers=0)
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
        (augment, "_sample", lambda real: lambda *given: real(*given).roll(1, 3), "samples differ"),
        (scoring, "_sample", lambda real: lambda *given: real(*given).roll(1, 2), "counts differ"),
        (augment, "_blur", lambda real: lambda *given: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_device_that_fails_the_self_test_leaves_the_work_to_the_host(
    plan, group, monkeypatch, module, name, broken, cause
):
    monkeypatch.setattr(module, name, broken(getattr(module, name)))
    assert self_test.check_pipeline(plan, group).pipeline == "host"
    assert cause in group.monitor.warnings[0]


@pytest.mark.slow
def test_a_resume_does_not_change_the_result(roads, tmp_path):
    options = ["--steps", 6, "--save-every", 3, "--set", "data.pipeline=device", "--out", tmp_path / "whole"]
    assert "augmentation on the device" in fit(*TINY, "--data", roads, *options)
    again = shutil.copytree(tmp_path / "whole", tmp_path / "again")
    assert "after step 3" in fit("--resume", "--out", again, "--weights", again / "checkpoints" / "step-000000003")
    assert_identical(again, tmp_path / "whole")
