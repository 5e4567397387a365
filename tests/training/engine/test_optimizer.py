import copy
import gc

import numpy as np
import paddle
import pytest

from lanseg.config.schema import OptimizerConfig
from lanseg.models.weights import weights_of
from lanseg.training.engine import optimizer as buffers
from lanseg.training.engine.optimizer import TrainState
from tests.training.runs import flat

pytestmark = pytest.mark.core
KERNEL = "encoder.0.weight"


def network():
    paddle.seed(1)
    nn = paddle.nn
    encoder = nn.Sequential(nn.Conv2D(3, 4, 3, bias_attr=False), nn.BatchNorm2D(4), nn.ReLU())
    return nn.Sequential(("encoder", encoder), ("classifier", nn.Conv2D(4, 2, 1)))


def loss_of(net, step):
    images = paddle.to_tensor(np.random.default_rng(step).standard_normal((2, 3, 8, 8), np.float32))
    return (net(images) - 1).square().mean()


class Trained:
    def __init__(self, scale_loss=False, **settings):
        self.net = network()
        self.ema = copy.deepcopy(self.net)
        config = OptimizerConfig(**{"name": "adamw", "weight_decay": 0.1, "clip_norm": 0.5, **settings})
        self.state = TrainState(self.net, self.ema, config, scale_loss)

    def step(self, number, factor=1.0):
        before = self.state.flat.statistics.data.clone()
        loss = loss_of(self.net, number)
        (loss * factor * self.state.scaler.scale).backward()
        return self.state.update(0.03, loss.detach(), self.state.flat.statistics.data.clone(), before).item()


@pytest.mark.parametrize("scale_loss", [False, True])
@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_it_matches_paddles_own(name, scale_loss):
    ours, theirs = Trained(scale_loss, name=name), network()
    groups = [
        {"params": [p for p in theirs.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in theirs.parameters() if p.ndim == 1 and not p.stop_gradient], "weight_decay": 0.0},
    ]
    kind = paddle.optimizer.AdamW if name == "adamw" else paddle.optimizer.Momentum
    references = [kind(0.03, parameters=group["params"], weight_decay=group["weight_decay"]) for group in groups]
    for step in range(8):
        assert ours.step(step) == 1
        loss_of(theirs, step).backward()
        paddle.nn.utils.clip_grad_norm_([p for group in groups for p in group["params"]], 0.5)
        for reference in references:
            reference.step()
            reference.clear_grad()
    assert np.abs(flat(weights_of(ours.net)) - flat(weights_of(network()))).max() > 0.05
    assert flat(weights_of(ours.net)) == pytest.approx(flat(weights_of(theirs)), abs=1e-4)


def first_move(**settings):
    trained = Trained(weight_decay=0, **settings)
    trained.step(0)
    return {name: value - weights_of(trained.net)[name] for name, value in weights_of(network()).items()}


@pytest.mark.parametrize(("muon_rows", "blocks"), [(None, 1), (2, 2), (3, 1), (128, 1)])
def test_muon_moves_each_block_of_a_kernel_along_its_gradients_singular_vectors(muon_rows, blocks):
    muon, adamw, plain = first_move(name="muon", muon_rows=muon_rows), first_move(), network()
    loss_of(plain, 0).backward()
    gradients = plain.encoder[0].weight.grad.numpy().reshape(blocks, -1, 27)
    for gradient, moved in zip(gradients, muon[KERNEL].reshape(gradients.shape), strict=True):
        left, values, right = np.linalg.svd(gradient, full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(4):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        assert values == pytest.approx(1, abs=0.35)
        assert moved / (0.03 * 0.2 * 27**0.5) == pytest.approx(left * values @ right, abs=1e-3)
    assert [name for name in muon if not np.array_equal(muon[name], adamw[name])] == [KERNEL]


@pytest.mark.parametrize("name", ["adamw", "muon", "sgd"])
def test_the_encoders_kernels_and_the_head_have_rates_of_their_own(name):
    plain, scaled = first_move(name=name), first_move(name=name, encoder_lr_scale=2, head_lr_scale=0.25)
    for key, factor in {KERNEL: 2, "encoder.1.weight": 1, "classifier.weight": 0.25, "classifier.bias": 0.25}.items():
        assert np.abs(plain[key]).max() > 1e-4
        assert scaled[key] == pytest.approx(factor * plain[key], abs=1e-6)


def test_beta2_is_the_decay_of_the_squared_gradients():
    trained = Trained(beta2=0.75, momentum=0)
    trained.step(0)
    state = trained.state.state_dict()
    assert state[f"square/{KERNEL}"] == pytest.approx(0.25 * state[f"momentum/{KERNEL}"] ** 2, rel=1e-4)


@pytest.mark.parametrize("name", ["adamw", "muon", "sgd"])
def test_views_aligned_as_on_cuda_train_and_load_like_packed_ones(name, monkeypatch):
    packed = Trained(name=name)
    packed.step(0)
    monkeypatch.setattr(buffers, "_alignment", lambda _: 64)
    aligned = Trained(name=name)
    aligned.state.load(packed.state.state_dict(), weights_of(packed.ema))
    for layout in (aligned.state.flat.weights, aligned.state.flat.statistics):
        assert [start for start, _ in layout.spans.values() if start % 64] == []
    for step in range(1, 4):
        assert packed.step(step) == aligned.step(step) == 1
    assert flat(aligned.state.state_dict()) == pytest.approx(flat(packed.state.state_dict()), abs=1e-5)
    assert flat(weights_of(aligned.ema)) == pytest.approx(flat(weights_of(packed.ema)), abs=1e-5)


@pytest.mark.gpu
def test_every_view_is_aligned_on_cuda():
    with paddle.base.dygraph.guard(paddle.CUDAPlace(0)):
        trained = Trained()
        assert trained.step(0) == 1
        assert [each.name for each in trained.net.parameters() if each.data_ptr() % 256] == []


def test_the_average_follows_weights_and_statistics():
    trained = Trained(ema=0.4)
    expected = flat(weights_of(trained.net))
    for step in range(1, 12):
        trained.step(step)
        expected += max(9 / (step + 9), 0.6) * (flat(weights_of(trained.net)) - expected)
    assert flat(weights_of(trained.ema)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["adamw", "muon", "sgd"])
def test_an_overflow_changes_only_the_loss_scale(name):
    trained = Trained(scale_loss=True, name=name)
    trained.step(0)
    before = trained.state.state_dict()
    assert trained.step(1, factor=float("inf")) == 0
    after = trained.state.state_dict()
    assert after["loss_scale"] == before["loss_scale"] / 2
    assert {key for key in before if not np.array_equal(before[key], after[key])} == {"loss_scale", "finite_steps"}


def test_the_loss_scale_grows_back():
    trained = Trained(scale_loss=True)
    state = {**trained.state.state_dict(), "finite_steps": np.float32([999])}
    trained.state.load(state, weights_of(trained.ema))
    trained.step(0)
    assert trained.state.scaler.scale.item() == 2 * state["loss_scale"][0]


def test_its_state_loads_into_a_second_model_in_the_same_process():
    first, second = Trained(scale_loss=True), Trained(scale_loss=True)
    for step, factor in enumerate((1, float("nan"), 1)):
        first.step(step, factor)
    second.state.load(first.state.state_dict(), weights_of(first.ema))
    for trained in (first, second):
        trained.step(3)
    assert np.array_equal(flat(first.state.state_dict()), flat(second.state.state_dict()))
    assert np.array_equal(flat(weights_of(first.ema)), flat(weights_of(second.ema)))


@pytest.mark.parametrize("name", ["adamw", "muon", "sgd"])
@pytest.mark.slow
def test_steps_leave_no_objects_behind(name):
    trained, images = Trained(name=name), paddle.randn([2, 3, 8, 8])
    statistics = trained.state.flat.statistics.data

    # Not Trained.step: it calls to_tensor, which itself leaks an object each time on Paddle 3.3.
    def objects_after(steps):
        for _ in range(steps):
            (loss := trained.net(images).square().mean()).backward()
            trained.state.update(0.01, loss.detach(), statistics.clone(), statistics.clone())
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(3)
    assert objects_after(100) - before < 50
