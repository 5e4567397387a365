"""Before a run relies on the device pipeline, this device must do to a few made-up samples what the host does."""

from __future__ import annotations

import dataclasses

import cv2
import numpy as np

from lanseg.config.schema import AugmentConfig
from lanseg.confusion import confusion_matrix
from lanseg.data.loader.augment import augment, draw_changes
from lanseg.data.loader.compact import CompactBatch, Runs, collate, encode_runs
from lanseg.data.loader.patches import GridSample, Patch
from lanseg.geometry import Geometry, source_mask
from lanseg.models import augment as on_device
from lanseg.models import scoring
from lanseg.training.engine.pinned import PinnedRing
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.plan.run_plan import RunPlan

_GEOMETRY = Geometry(size=(64, 32), frame=(160, 90), crop_top=20)
_SAMPLES = 3
# Rounding makes less than a third of each, and a shift of one pixel many times more.
_MOST_MEAN_LEVELS = 2.0
_MOST_PIXELS_MOVED = 20


def prove_pipeline(plan: RunPlan, group: ProcessGroup) -> RunPlan:
    """The plan, with the host pipeline if the device's fails on any rank."""
    if plan.pipeline == "host":
        return plan
    group.monitor.enter("trying the device pipeline", slow=True)
    for rank, fault in enumerate(group.all_gather(_fault(group.gpu), "the pipeline's trial", slow=True)):
        if fault:
            group.warn(f"The device pipeline failed its trial on rank {rank}, so the host does that work. ({fault})")
            return dataclasses.replace(plan, pipeline="host")
    return plan


def _fault(gpu: int | None) -> str | None:
    ring, random = PinnedRing(gpu), np.random.default_rng(0)
    try:
        if (levels := _augmented_apart(ring, random)) > _MOST_MEAN_LEVELS:
            return f"its samples differ from the host's by {levels:.0f} levels of 255"
        if (pixels := _counted_apart(ring, random)) > _MOST_PIXELS_MOVED:
            return f"its counts differ from the host's by {pixels} pixels"
    except Exception as error:  # Paddle raises a different kind for each thing that a kernel can lack.
        return f"{type(error).__name__}: {' '.join(str(error).split())[-200:]}"
    return None


def _augmented_apart(ring: PinnedRing, random: np.random.Generator) -> float:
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


def _counted_apart(ring: PinnedRing, random: np.random.Generator) -> int:
    scores, frame = random.random((3, *_GEOMETRY.size[::-1]), np.float32), _GEOMETRY.frame
    expected = source_mask([(_GEOMETRY, scores)], frame)[0]
    # With the host's mask for the truth, every pixel that the device places elsewhere leaves the diagonal.
    arrays = scores[None], scoring.frame_sampling(_GEOMETRY, frame), *encode_runs(expected)
    probabilities, sampling, starts, steps = map(ring.upload, arrays)
    mask = scoring.source_mask(probabilities, sampling, _GEOMETRY, frame)
    counts = scoring.confusion_matrix(starts, steps, mask, 3).numpy()
    return int(np.abs(counts - confusion_matrix(expected, expected, 3)).sum()) // 2
