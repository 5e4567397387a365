"""The checks that run inside ranks. They use the trainer's own networks, losses and step."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

from lanseg.checkpoint import IMAGENET, Metadata
from lanseg.classes import Classes
from lanseg.config.load import load_config
from lanseg.data.loader.batches import Batch
from lanseg.data.view import suggest_size
from lanseg.doctor.checks import TOLERANCE, Finding, Settings, Timing, compare
from lanseg.geometry import Geometry
from lanseg.models.catalog import find_entry
from lanseg.models.losses import Loss
from lanseg.models.weights import load_weights, weights_of
from lanseg.system.errors import summary_of
from lanseg.training.engine.feed import MicroBatch, blank_batch, upload
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import forward, is_paddle_2, make_variant
from lanseg.training.engine.step import TrainStep, new_network
from lanseg.training.plan.batch import resolve_optimizer
from lanseg.training.plan.program import ProgramPlan, choose_program, device_capacity

_SMALL = (96, 64)
_CLASS_PIXELS = np.ones(2)
_LOSS_SCALE = 1024.0
_TIMED_STEPS = {"cpu": 3, "gpu": 15}
# Whatever else the machine does can only slow a round, so the fastest one counts.
_TIMED_ROUNDS = 3


def _metadata(model: str, norm: str, settings: Settings) -> Metadata:
    flags = {"model.name": model, "model.norm": norm, **settings}
    return Metadata(
        config=load_config(flags=flags, base=find_entry(model).recipe),
        classes=Classes.from_names(["background", "lane"]),
        geometry=Geometry(size=_SMALL, frame=_SMALL),
        normalisation=IMAGENET,
    )


def _kind(group: ProcessGroup) -> str:
    return "gpu" if group.devices.on_gpu else "cpu"


def measure(group: ProcessGroup, global_batch: int) -> dict[str, Any]:
    """The speed on these ranks. With a `global_batch`, also one step's weight update with each norm."""
    updates = {norm: _update(group, norm, global_batch) for norm in ("group", "batch") if global_batch}
    return {"updates": updates, "timing": time_program(group, {})}


def check_and_measure(group: ProcessGroup, global_batch: int) -> dict[str, Any]:
    group.monitor.enter("checking the device", slow=True)
    label = paddle.get_device() if group.devices.on_gpu else f"cpu rank {group.rank}"
    checked = [_check_convolution(group), *_check_passes(group)]
    own = [finding._replace(name=f"{label}, {finding.name}") for finding in checked]
    findings = list(itertools.chain.from_iterable(group.all_gather(own, "the findings", slow=True)))
    if group.size > 1:
        ramp = np.arange(1, 100_001, dtype=np.float32) % 251
        total = group.all_reduce(paddle.to_tensor(ramp * (group.rank + 1)), "a test pattern").numpy()
        copies = np.stack(group.all_gather(total, "the sums"))
        expected = np.broadcast_to(ramp * sum(range(group.size + 1)), copies.shape)
        findings.append(compare(f"all-reduce over {group.devices}", copies, expected, 1e-7))
    return {
        "findings": findings,
        "has_cinn": paddle.is_compiled_with_cinn() and not is_paddle_2(),
        **measure(group, global_batch),
    }


def _check_convolution(group: ProcessGroup) -> Finding:
    rng = np.random.default_rng(0)
    image, kernel = (rng.standard_normal(shape, np.float32) for shape in ((2, 16, 20, 24), (8, 16, 3, 3)))
    expected = np.einsum("nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3)), kernel)
    found = F.conv2d(paddle.to_tensor(image), paddle.to_tensor(kernel)).numpy()
    return compare("convolution against NumPy", found, expected, TOLERANCE[_kind(group)] / 20)


def _check_passes(group: ProcessGroup) -> Iterator[Finding]:
    metadata, device = _metadata("deeplabv3p", "group", {}), paddle.get_device()
    batch = blank_batch(metadata, _SMALL, 2)
    paddle.set_device("cpu")
    weights = weights_of(new_network(metadata))
    expected = _forward_and_backward(metadata, weights, batch, ProgramPlan())
    paddle.set_device(device)
    for mixed, compiled in itertools.product((False, True), repeat=2):
        name = f"{'mixed' if mixed else 'full'} precision, {'compiled' if compiled else 'eager'}"
        group.monitor.beat()
        if not group.devices.on_gpu and (mixed or not compiled):
            yield Finding(name, "skipped", "CUDA only" if mixed else "this is the reference")
            continue
        if mixed and paddle.device.cuda.get_device_capability()[0] < 7:
            yield Finding(name, "skipped", "Paddle turns it off for a GPU this old")
            continue
        try:
            plan = ProgramPlan(compiled, "float16" if mixed else "float32")
            found = _forward_and_backward(metadata, weights, batch, plan)
        except Exception as error:
            yield Finding(name, "FAILED", summary_of(error))
            continue
        tolerance = TOLERANCE[_kind(group)]
        for direction, ours, theirs in zip(("forward", "backward"), found, expected, strict=True):
            yield compare(f"{name}, {direction} against the CPU", ours, theirs, tolerance)


def _forward_and_backward(
    metadata: Metadata, weights: dict[str, np.ndarray], batch: Batch, plan: ProgramPlan
) -> tuple[np.ndarray, np.ndarray]:
    network, loss = new_network(metadata), Loss(metadata.config.loss, _CLASS_PIXELS)
    load_weights(network, weights)
    network = make_variant(network, plan)
    uploaded = MicroBatch(paddle.to_tensor(batch.images), paddle.to_tensor(batch.labels), IMAGENET)
    inputs, target = uploaded.inputs(), uploaded.target()
    logits = forward(network, plan, inputs)
    (loss(logits, target, loss.counts(target), 1.0) * _LOSS_SCALE).backward()
    values = logits.numpy().astype(np.float32)
    gradients = [tensor.grad.numpy().ravel() for tensor in _below_classifier(network)]
    # The classifier's bias is most of an untrained logit, and would hide an error in the rest.
    return values - values.mean(axis=(0, 2, 3), keepdims=True), np.concatenate(gradients)


def _below_classifier(network: nn.Layer) -> list[paddle.Tensor]:
    """The trainable tensors, except the classifier's: its large gradient would hide an error in the others."""
    named = network.named_parameters()
    return [tensor for name, tensor in named if not (tensor.stop_gradient or name.startswith("classifier."))]


def _train_step(metadata: Metadata, group: ProcessGroup, trial: Batch) -> TrainStep:
    group.monitor.enter("building a network", slow=True)
    config = metadata.config
    program, loss = choose_program(config, group.devices, len(trial.images)), Loss(config.loss, _CLASS_PIXELS)
    optimizer = resolve_optimizer(config.optimizer, config.model)
    return TrainStep(new_network(metadata), loss, program, optimizer, group, upload(trial, metadata, group))


def _update(group: ProcessGroup, norm: str, global_batch: int) -> list[float]:
    """How one step of SGD moves the weights."""
    exact: Settings = {"train.precision": "float32", "optimizer.name": "sgd"}
    exact |= {"optimizer.clip_norm": 0, "optimizer.weight_decay": 0}
    # Only Paddle 2.6 is known to compile a synchronised norm.
    shared = {"train.sync_norm": True, "train.compile": group.devices.on_gpu and is_paddle_2()}
    metadata = _metadata("lanelite", norm, exact | shared if norm == "batch" else exact)
    whole = blank_batch(metadata, _SMALL, global_batch)
    # Each rank gets another brightness, so that batch norm which is not synchronised gives another result.
    images = (whole.images * np.linspace(0.2, 1, global_batch).reshape(-1, 1, 1, 1)).astype(np.uint8)
    own = Batch(*(np.ascontiguousarray(np.split(part, group.size)[group.rank]) for part in (images, whole.labels)))
    step = _train_step(metadata, group, own)
    before = paddle.concat([tensor.detach().flatten() for tensor in _below_classifier(step.network)])
    step([upload(own, metadata, group)], 1.0, 0.0, slow=True)
    return (paddle.concat([tensor.detach().flatten() for tensor in _below_classifier(step.network)]) - before).tolist()


def time_program(group: ProcessGroup, settings: Settings) -> Timing:
    """Time the training step without data loading: deeplabv3p on a GPU, lanelite on the CPU."""
    on_gpu = group.devices.on_gpu
    metadata = _metadata("deeplabv3p" if on_gpu else "lanelite", "batch", settings)
    size = suggest_size((3384, 1020), on_gpu)
    batch = blank_batch(metadata, size, device_capacity(size, metadata.config, group.devices) if on_gpu else 2)
    step = _train_step(metadata, group, batch)
    uploaded = upload(batch, metadata, group)
    for _ in range(2):
        step([uploaded], 1e-4, 0.0, slow=True).loss.numpy()
    steps, seconds = _TIMED_STEPS[_kind(group)], []
    for _ in range(_TIMED_ROUNDS):
        started = time.monotonic()
        losses = [step([uploaded], 1e-4, 0.0).loss for _ in range(steps)]
        losses[-1].numpy()
        seconds.append(time.monotonic() - started)
    speed = steps * len(batch.images) * group.size / min(seconds)
    return Timing(str(step), speed, not step.failures)
