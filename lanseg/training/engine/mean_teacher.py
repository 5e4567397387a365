"""Learning from unlabelled frames, after UniMatch (arXiv 2208.09910).

The EMA labels a frame and its mirror image. The network learns those labels from a strongly augmented copy of the
frame, with a box of a labelled frame pasted in (CutMix). The labelled frame is the one at the same stream position, so
the result does not depend on how the batch is split.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import paddle
from paddle import Tensor
from paddle.nn import functional as F

from lanseg.models.ops import resize
from lanseg.training.engine.feed import Feed, MicroBatch, PinnedRing
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import Forward
from lanseg.training.plan.batch import StagePlan
from lanseg.training.plan.run_plan import RunPlan

# The teacher is poor at first, so its labels' weight ramps from 0 to 1 between these fractions of the run.
_RAMP = 0.1, 0.3
_LIGHT_GRID = 4, 8


class MeanTeacher:
    def __init__(self, teacher: Forward, plan: RunPlan, stage: StagePlan, group: ProcessGroup) -> None:
        self._teacher, self._plan, self._stage, self._group = teacher, plan, stage, group
        self._ring = PinnedRing(group.gpu)
        self._feed: Feed | None = None

    def batches(self, labelled: Sequence[MicroBatch], first: int, fraction_done: float) -> list[MicroBatch]:
        """One more micro-batch for each labelled one, in the step that starts at stream position `first`."""
        plan, weight = self._plan, min((fraction_done - _RAMP[0]) / (_RAMP[1] - _RAMP[0]), 1.0)
        if plan.data.unlabelled is None or weight <= 0:
            return []
        if self._feed is None:
            self._feed = Feed(plan, self._stage, first, self._group, unlabelled=plan.data.unlabelled)
        positions = self._stage.batch.positions(first, self._group.rank)
        return [self._mix(*each, weight) for each in zip(self._feed.take(), labelled, positions, strict=True)]

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    @paddle.no_grad()
    def _mix(self, plain: MicroBatch, labelled: MicroBatch, positions: range, weight: float) -> MicroBatch:
        (width, height), seed = self._stage.size, self._plan.config.train.seed
        draws = [_draw(np.random.default_rng([seed, 3, each]), width, height) for each in positions]
        light, saturation, rows, columns = (self._ring.upload(np.stack(each)) for each in zip(*draws, strict=True))
        box = rows * columns
        image = plain.images.astype("float32").transpose([0, 3, 1, 2])
        grey = image.mean(axis=1, keepdim=True)
        strong = ((grey + (image - grey) * saturation) * resize(light, height, width)).clip(0, 255)
        images = strong + (labelled.images.astype("float32").transpose([0, 3, 1, 2]) - strong) * box
        # An unlabelled frame's own label is background wherever the augmentation left no padding.
        pseudo = self._pseudo_labels(plain.inputs()) * plain.labels[:, :1].astype("float32") * weight
        labels = pseudo + (labelled.labels.astype("float32") - pseudo) * box
        return MicroBatch(
            images.transpose([0, 2, 3, 1]).astype("uint8"), labels.round().astype("uint8"), plain.normalisation
        )

    def _pseudo_labels(self, inputs: Tensor) -> Tensor:
        logits = self._teacher(inputs), self._teacher(inputs.flip(3))
        straight, mirrored = (F.softmax(each.astype("float32"), axis=1) for each in logits)
        planes = mirrored.flip(3).unbind(axis=1)
        both = straight + paddle.stack([planes[index] for index in self._plan.metadata.classes.mirror_order], axis=1)
        # Squaring sharpens it, so that a faint probability over the whole road does not count as a marking.
        return both.square() / both.square().sum(axis=1, keepdim=True)


def _draw(random: np.random.Generator, width: int, height: int) -> list[np.ndarray]:
    """A coarse map of the light on each channel, the saturation, and the rows and the columns of the box."""
    light = np.exp(
        random.normal(0, 0.25, (1, *_LIGHT_GRID)) + random.normal(0, 0.08, (3, 1, 1)) + random.uniform(-0.5, 0.3)
    )
    sides = random.uniform(0.15, 0.65, 2) * (random.random() < 0.5)
    rows, columns = (
        np.abs((np.arange(count) + 0.5) / count - random.uniform(side / 2, 1 - side / 2)) < side / 2
        for count, side in zip((height, width), sides, strict=True)
    )
    drawn = light, random.uniform(0.1, 1.4, (1, 1, 1)), rows.reshape(1, -1, 1), columns.reshape(1, 1, -1)
    return [each.astype(np.float32) for each in drawn]
