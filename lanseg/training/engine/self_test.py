"""The self-test: before step 1, each speed option must agree with eager float32 ("plain"), or it is turned off."""

from __future__ import annotations

import copy
import dataclasses
import functools
import gc
from typing import Any, NamedTuple

import cv2
import numpy as np
import paddle
from paddle import Tensor, nn

from lanseg.config.schema import AugmentConfig
from lanseg.confusion import confusion_matrix
from lanseg.data.loader.augment import GridSample, Patch, augment, draw_changes
from lanseg.data.loader.compact import CompactBatch, Runs, collate, encode_runs
from lanseg.geometry import Geometry, source_mask
from lanseg.models import on_device
from lanseg.models.blocks import Network
from lanseg.system.errors import LansegError, advice_on_memory, is_out_of_memory, summary_of
from lanseg.system.names import some_of
from lanseg.training.engine.feed import PinnedRing
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import (
    Forward,
    configure_cudnn,
    forward,
    is_paddle_2,
    layers_to_synchronise,
    make_variant,
    native_sync_works,
)
from lanseg.training.plan.program import ProgramPlan
from lanseg.training.plan.run_plan import RunPlan

PLAIN = ProgramPlan()
# Each option's name, and the flag that turns it off. After a failure they are tried again in this order. Precision is
# first because the batch was sized for it, so that no other option has to fit in memory in float32.
_OPTIONS = {
    "precision": ("Mixed precision", "--precision float32"),
    "sync_norm": ("Synchronised batch norm", "--no-sync-norm"),
    "compile": ("Compiling", "--no-compile"),
    "channels_last": ("The NHWC layout", "--layout nchw"),
    "cudnn_search": ("cuDNN's search", "--no-cudnn-search"),
    "cinn": ("CINN", "--no-cinn"),
}
_ADVICE_AFTER_A_FAILURE = "Without the option that failed, the batch may not fit. Give --batch-per-device auto."


# The program


class Tested(NamedTuple):
    plan: ProgramPlan
    """The options that work on every rank."""
    network: nn.Layer
    """The copy of the source network that runs this plan."""
    failures: list[str]
    """A sentence for each option that failed."""


def check_program(source: nn.Layer, plan: ProgramPlan, group: ProcessGroup, shape: tuple[int, ...]) -> Tested:
    """Run `plan` beside the plain program on inputs of `shape`, and turn off the options that disagree."""
    plan, network, failures = _supported(source, plan, group), None, list[str]()
    if plan != PLAIN:
        group.monitor.enter("running the plain program", slow=True)
        if plan.sync_norm != "off":  # Only rank 0 has read the starting weights.
            for weight in source.parameters():
                group.broadcast(weight, "the weights for the self-test")
        configure_cudnn(PLAIN)
        reference = Reference(source, shape)
        network, fault = _try(source, plan, group, reference)
        if fault:
            with advice_on_memory(f"after the self-test failed {fault}", _ADVICE_AFTER_A_FAILURE):
                plan, failures = _fall_back(source, plan, group, reference)
    configure_cudnn(plan)
    if network is None:
        return Tested(plan, make_variant(source, plan), failures)
    # The test left gradients, and moved the batch statistics.
    network.clear_gradients()
    network.set_state_dict(source.state_dict())
    return Tested(plan, network, failures)


def _supported(source: nn.Layer, plan: ProgramPlan, group: ProcessGroup) -> ProgramPlan:
    """`plan` without the options that this Paddle or this network is known not to support."""

    def turn_off(option: str, reason: str) -> None:
        nonlocal plan
        if getattr(plan, option):
            group.warn(f"{_OPTIONS[option][0]} is turned off: {reason}.")
            plan = dataclasses.replace(plan, **{option: getattr(PLAIN, option)})

    if plan.sync_norm != "off" and not layers_to_synchronise(source):
        plan = dataclasses.replace(plan, sync_norm="off")
    if plan.sync_norm == "native" and not native_sync_works(group):
        plan = dataclasses.replace(plan, sync_norm="portable")
    if plan.sync_norm == "portable":
        turn_off("compile", "here batch norm can be synchronised only by lanseg's own layer, which cannot be compiled")
    if plan.precision == "bfloat16" and is_paddle_2():
        turn_off("compile", "Paddle 2.6 would compile bfloat16 as float16")
    if not plan.compile:
        turn_off("cinn", "it is a part of compiling")
    if is_paddle_2() or not paddle.is_compiled_with_cinn():
        turn_off("cinn", "this build of Paddle does not have it")
    packages = {type(layer).__module__.partition(".")[0] for layer in source.sublayers(include_self=True)}
    if not isinstance(source, Network) or not packages <= {"lanseg", "paddle"}:
        turn_off("channels_last", "only lanseg's own networks can change their layout")
    return plan


def _try(
    source: nn.Layer, plan: ProgramPlan, group: ProcessGroup, reference: Reference
) -> tuple[nn.Layer | None, str | None]:
    """Test `plan` on every rank. Returns (network, None), or (None, the first failing rank's error)."""
    gc.collect()  # A compiled network has reference cycles, so an earlier one may still hold memory.
    phase = "compiling" if plan.compile else "running the self-test"
    group.monitor.enter(phase, slow=True, waiting=plan.sync_norm != "off")
    network = None
    # A GPU may multiply float32 with float16's mantissa (TF32). The CPU only adds in another order.
    rounding = 2.0**-8 if plan.precision == "bfloat16" else 2.0**-11 if group.devices.on_gpu else 2.0**-16
    try:
        configure_cudnn(plan)
        network = make_variant(source, plan)
        fault = reference.disagreement(network, functools.partial(forward, network, plan), rounding)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        fault = summary_of(error)
    faults = group.all_gather(fault, "the result of the self-test", slow=True)
    first = next((f"on rank {rank}: {each}" for rank, each in enumerate(faults) if each), None)
    return (None, first) if first else (network, None)


def _fall_back(
    source: nn.Layer, wanted: ProgramPlan, group: ProcessGroup, reference: Reference
) -> tuple[ProgramPlan, list[str]]:
    """Add the options to the plain program one by one, and keep those that pass."""
    kept, failures = PLAIN, []
    for option, (name, flag) in _OPTIONS.items():
        change: dict[str, Any] = {option: getattr(wanted, option)}
        candidate = dataclasses.replace(kept, **change)
        # NHWC is faster only in half precision.
        lacks_its_base = {"cinn": not kept.compile, "channels_last": kept.precision != wanted.precision}.get(option)
        if candidate == kept or lacks_its_base:
            continue
        if fault := _try(source, candidate, group, reference)[1]:
            failures.append(f"{name} is turned off on all ranks, because it failed its self-test {fault}.")
            group.warn(f"{failures[-1]} {flag} skips this test.")
        else:
            kept = candidate
    gc.collect()
    return kept, failures


# The largest gradient is scaled to this, which leaves float16 room above and below.
_SCALED_GRADIENT = 1024.0


class _Outcome(NamedTuple):
    logits: np.ndarray
    gradients: np.ndarray
    statistics: np.ndarray
    """How the norms' running means moved."""


# With rounding simulated in every layer, six networks differed by up to 1.9, 1.3 and 1.1 times as much as they did when
# only the weights and the input were rounded.
_MARGINS = {"logits": 5.0, "gradients": 2.5, "statistics": 5.0}
# One ReLU that changes sign moves a gradient by more than any rounding does.
_FLOORS = {"logits": 1e-3, "gradients": 2e-2, "statistics": 1e-3}
_GRADIENT_NORM_RATIO = 1.7


class Reference:
    """The plain float32 results on a trial batch. All ranks use the same images, so synchronised norm must match.

    The batch is a few images repeated, which keeps their statistics. The tested program then runs at its training
    shape, while the float32 one needs only a part of the memory.
    """

    def __init__(self, source: nn.Layer, shape: tuple[int, ...]) -> None:
        count, _, height, width = shape
        # Use more than one image if possible: batch norm passes a single pooled value through unchanged.
        fewest = next((each for each in range(2, count) if count % each == 0), count)
        self._source = source
        for distinct in (fewest, 1):
            self._images, self._copies = _trial_images(distinct, height, width), count // distinct
            try:
                self._expected = self._run_plain(rounding=0.0)
                break
            except Exception as error:
                if distinct == 1 or not is_out_of_memory(error):
                    raise
        self._rounding_error = functools.cache(lambda rounding: _distances(self._run_plain(rounding), self._expected))

    def disagreement(self, network: nn.Layer, forward: Forward, rounding: float) -> str | None:
        """How `network` differs from the reference, or None. `forward` runs it with a relative error of `rounding`.

        The effect of rounding varies a hundredfold between networks, and dropout adds to it. So the limit is measured
        on this network.
        """
        scale = _SCALED_GRADIENT / max(float(np.abs(self._expected.gradients).max(initial=0)), 1e-6)
        found = _run(network, forward, self._images, self._copies, scale)
        for name, distance in _distances(found, self._expected).items():
            if distance <= _FLOORS[name]:
                continue
            limit = max(_MARGINS[name] * self._rounding_error(rounding)[name], _FLOORS[name])
            if not distance <= limit:
                return f"its {name} differ from eager float32 by {distance:.1e}, and the limit is {limit:.1e}"
        # In a deep untrained network, rounding can change the gradient's direction, but hardly its norm.
        ours, theirs = (max(float(np.linalg.norm(each.gradients)), 1e-12) for each in (found, self._expected))
        if not 1 / _GRADIENT_NORM_RATIO < ours / theirs < _GRADIENT_NORM_RATIO:
            return f"its gradient's norm is {ours / theirs:.2g} times that of eager float32"
        return None

    def _run_plain(self, rounding: float) -> _Outcome:
        network, images, random = copy.deepcopy(self._source), self._images, np.random.default_rng(1)
        if rounding:

            def rounded(values: np.ndarray) -> np.ndarray:
                return values * (1 + rounding * (2 * random.random(values.shape, np.float32) - 1))

            images = rounded(images)
            for weight in _trained(network):
                weight.set_value(rounded(weight.numpy()))
        return _run(network, network, images, copies=1, scale=1.0)


def _trial_images(count: int, height: int, width: int) -> np.ndarray:
    """Random images with blobs of several sizes. White noise would be averaged away before the deep layers."""
    random = np.random.default_rng(0)

    def shapes(cells: int) -> np.ndarray:
        return cv2.resize(random.standard_normal((cells, 2 * cells, 3), np.float32), (width, height))

    images = [0.7 * sum(map(shapes, (2, 8, 32))) for _ in range(count)]
    return np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2), np.float32)


def _run(network: nn.Layer, forward: Forward, images: np.ndarray, copies: int, scale: float) -> _Outcome:
    before = _running_means(network)
    inputs = paddle.concat([paddle.to_tensor(images)] * copies)
    logits = forward(inputs).astype("float32")
    # The classifier's bias is most of an untrained logit, and would hide an error in the rest.
    centred = logits - logits.detach().mean(axis=[0, 2, 3], keepdim=True)
    ((centred - inputs[:, :1]).square().mean() * scale).backward()
    gradients = [
        np.zeros(weight.shape, np.float32) if weight.grad is None else weight.grad.numpy()
        for weight in _trained(network)
    ]
    # Cloned, because numpy() copies all the memory behind a view.
    return _Outcome(
        centred.detach()[-len(images) :].clone().numpy(), _joined(gradients) / scale, _running_means(network) - before
    )


def _trained(network: nn.Layer) -> list[Tensor]:
    return [weight for weight in network.parameters() if not weight.stop_gradient]


def _running_means(network: nn.Layer) -> np.ndarray:
    return _joined([tensor.numpy() for name, tensor in network.named_parameters() if name.endswith("._mean")])


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.float32), *map(np.ravel, arrays)])


def _distances(found: _Outcome, expected: _Outcome) -> dict[str, float]:
    """The relative error of each part of `found`. NaN if anything is not finite."""
    with np.errstate(all="ignore"):
        return {
            name: float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-12))
            for name, ours, theirs in zip(_Outcome._fields, found, expected, strict=True)
        }


# The device pipeline

_GEOMETRY = Geometry(size=(64, 32), frame=(160, 90), crop_top=20)
_SAMPLES = 3
# Rounding stays under a third of each limit, and a shift of one pixel is many times over it.
_MOST_MEAN_LEVELS = 2.0
_MOST_PIXELS_MOVED = 20


def check_pipeline(plan: RunPlan, group: ProcessGroup) -> RunPlan:
    """The plan, with the host pipeline if the device's fails on any rank."""
    if plan.pipeline == "host":
        return plan
    group.monitor.enter("testing the device pipeline", slow=True)
    for rank, fault in enumerate(group.all_gather(_pipeline_fault(group.gpu), "the pipeline's self-test", slow=True)):
        if fault:
            group.warn(
                f"The device pipeline failed its self-test on rank {rank}, so the CPU augments instead. ({fault})"
            )
            return dataclasses.replace(plan, pipeline="host")
    return plan


def _pipeline_fault(gpu: int | None) -> str | None:
    ring, random = PinnedRing(gpu), np.random.default_rng(0)
    try:
        if (levels := _augmentation_difference(ring, random)) > _MOST_MEAN_LEVELS:
            return f"its samples differ from the host's by {levels:.0f} levels of 255"
        if (pixels := _count_difference(ring, random)) > _MOST_PIXELS_MOVED:
            return f"its counts differ from the host's by {pixels} pixels"
    except Exception as error:  # Paddle raises a different kind for each thing that a kernel can lack.
        return summary_of(error)
    return None


def _augmentation_difference(ring: PinnedRing, random: np.random.Generator) -> float:
    width, height = _GEOMETRY.size
    images = random.integers(0, 256, (_SAMPLES, height, width, 3), np.uint8)
    plane = cv2.copyMakeBorder(images[0, 4:-4, 4:-4, 0], 4, 4, 4, 4, cv2.BORDER_CONSTANT, value=0)
    changes = [draw_changes(AugmentConfig(blur=1, shadow=1), _GEOMETRY.size, random) for _ in images]
    expected, labels = np.empty_like(images), np.zeros((_SAMPLES, 2, height, width), np.uint8)
    for row, image in enumerate(images):
        augment(GridSample(image, [Patch(1, 0, 0, plane)]), changes[row], (0, 1), expected[row], labels[row])
    starts, steps = encode_runs(plane)
    batch = collate(images, [(Runs(starts + plane.size, steps), each) for each in changes], 2)
    found, coverage = (
        part.numpy().astype(int) for part in on_device.augment(CompactBatch(*map(ring.upload, batch)), 2)
    )
    return max(np.abs(found - expected).mean(), np.abs(coverage - labels)[:, 1].mean())


def _count_difference(ring: PinnedRing, random: np.random.Generator) -> int:
    scores, frame = random.random((3, *_GEOMETRY.size[::-1]), np.float32), _GEOMETRY.frame
    expected = source_mask([(_GEOMETRY, scores)], frame)[0]
    # With the host's mask for the truth, every pixel that the device places elsewhere leaves the diagonal.
    arrays = scores[None], on_device.frame_sampling(_GEOMETRY, frame), *encode_runs(expected)
    probabilities, sampling, starts, steps = map(ring.upload, arrays)
    mask = on_device.source_mask(probabilities, sampling, _GEOMETRY, frame)
    counts = on_device.confusion_matrix(starts, steps, mask, 3).numpy()
    return int(np.abs(counts - confusion_matrix(expected, expected, 3)).sum()) // 2


# A user's own network. Each of these faults would otherwise show later, and far from its cause.


def check_network(network: nn.Layer, name: str, inputs: Tensor, class_count: int) -> None:
    """Raise if a user's network breaks the contract. It runs a copy, so the batch statistics do not change."""
    try:
        fault = _contract_fault(copy.deepcopy(network), inputs, [inputs.shape[0], class_count, *inputs.shape[2:]])
    except Exception as error:  # The user's code may raise anything.
        if is_out_of_memory(error):
            raise
        fault = f"fails on an input of shape {list(inputs.shape)}: {summary_of(error)}"
    if fault:
        raise LansegError(f"The model {name!r} {fault}")


def _contract_fault(network: nn.Layer, inputs: Tensor, shape: list[int]) -> str | None:
    if others := [name for name, tensor in network.state_dict().items() if tensor.dtype != paddle.float32]:
        return f"has state that is not float32: {some_of(others)}. Convert it, or register it with persistable=False."
    learnt = {name: tensor for name, tensor in network.named_parameters() if not tensor.stop_gradient}
    if not learnt:
        return "has no parameter to train."
    for mode, enter in (("evaluation", network.eval), ("training", network.train)):
        enter()
        logits = network(inputs)
        if not isinstance(logits, Tensor):
            return f"returns a {type(logits).__name__} in {mode} mode. It must return one tensor, the logits."
        if list(logits.shape) != shape:
            return (
                f"returns the shape {list(logits.shape)} in {mode} mode, not {shape}. The logits are "
                "N×class_count×H×W, at the input's height and width."
            )
        if logits.dtype != paddle.float32:
            return f"returns the type {logits.dtype}. The logits must be float32."
    if not logits.stop_gradient:
        logits.sum().backward()
    if unused := [name for name, tensor in learnt.items() if tensor.grad is None]:
        return f"has unused parameters, which get no gradient: {some_of(unused)}. Remove them, or set stop_gradient."
    return None
