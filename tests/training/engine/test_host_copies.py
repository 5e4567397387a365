"""What makes the host wait for a GPU, and how many bytes reach it. The CPU runs the same code, so it shows both."""

import weakref

import paddle
import pytest

from lanseg.doctor import probes
from lanseg.training.engine.feed import blank_batch, upload
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import is_paddle_2
from lanseg.training.engine.recorder import Meter, Recorder
from lanseg.training.engine.self_test import Reference
from lanseg.training.engine.step import TrainStep, new_network
from lanseg.training.monitor import Monitor
from lanseg.training.plan.devices import Devices
from tests.training.runs import TINY, fit, last

pytestmark = pytest.mark.core
# In Paddle's source, their GPU kernels read a value back: a scalar result, or the size of the output.
WAITING_OPERATIONS = {"dot", "nonzero", "masked_select", "unique", "unique_consecutive", "bincount", "histogram"}
READS = ("numpy", "item", "tolist", "cpu", "__bool__", "__float__", "__int__", "__index__")


@pytest.fixture
def copies(monkeypatch):
    """The bytes of each copy to the host. numpy() copies all the memory behind a view."""
    if is_paddle_2():
        pytest.skip("Paddle 2 does not say how much memory is behind a tensor")
    sizes, real = [], paddle.Tensor.numpy
    monkeypatch.setattr(paddle.Tensor, "numpy", lambda it, *more: sizes.append(it._holder_size()) or real(it, *more))
    return sizes


@pytest.mark.parametrize(
    ("optimizer", "losses"), [("adamw", "cross_entropy dice"), ("muon", "focal tversky ohem"), ("sgd", "bce lovasz")]
)
def test_a_step_never_makes_the_host_wait(monkeypatch, optimizer, losses):
    settings = {"optimizer.name": optimizer, "loss": [{"name": name} for name in losses.split()]}
    metadata, group = probes._metadata("lanelite", "batch", settings), ProcessGroup(Devices(1), 0, Monitor())
    batch = blank_batch(metadata, (32, 32), 2)
    step = probes._train_step(metadata, group, batch)
    step([upload(batch, metadata, group)], 1e-3, 0.0)  # The first one fills caches.
    batches = [upload(batch, metadata, group) for _ in range(2)]
    for name in READS:
        monkeypatch.setattr(paddle.Tensor, name, None)
    monkeypatch.setattr(paddle, "to_tensor", None)  # A copy from ordinary memory waits too.
    paddle.amp.debugging.enable_operator_stats_collection()
    try:
        step(batches, 1e-3, 0.0)
        called = set(paddle.base.core.get_low_precision_op_list())
    finally:
        paddle.amp.debugging.disable_operator_stats_collection()
    assert {"conv2d", "sqrt"} <= called
    assert not called & WAITING_OPERATIONS


def test_the_progress_bar_copies_only_its_lattice_of_one_image(copies):
    target = paddle.nn.functional.one_hot(paddle.randint(0, 3, [4, 256, 768]), 3).transpose([0, 3, 1, 2]).clone()
    meter = Meter(["background", "left", "right"])
    meter.add_image(target[1], target[1])
    assert meter.iou == 1
    assert len(copies) == 1 and copies[0] < 500_000
    target[1, :, ::4, ::4].numpy()
    assert copies[1] > 9_000_000, "a view no longer copies its whole batch, so this test shows nothing"


def test_the_self_test_copies_only_the_logits_that_it_compares(copies):
    network = new_network(probes._metadata("lanelite", "group", {}))
    reference = Reference(network, (32, 3, 64, 64))
    assert reference.disagreement(network, network, 2.0**-11) is None
    assert max(copies) < 32 * 2 * 64 * 64 * 4 / 4


@pytest.mark.slow
def test_a_checkpoint_takes_a_few_copies_and_a_step_holds_no_earlier_logits(roads, tmp_path, copies, monkeypatch):
    counts, earlier, real = [], [], TrainStep.__call__

    def step(self, *arguments, **options):
        assert not any(reference() for reference in earlier)
        result = real(self, *arguments, **options)
        earlier.append(weakref.ref(result.logits))
        return result

    def save(*arguments, real=Recorder._save):
        copies.clear()
        real(*arguments)
        counts.append(len(copies))

    monkeypatch.setattr(TrainStep, "__call__", step)
    monkeypatch.setattr(Recorder, "_save", save)
    fit(*TINY, "--data", roads, "--steps", 3, "--out", tmp_path)
    assert len(earlier) == 4 and 0 < max(counts) < 10 and len(last(tmp_path).weights) > 50
