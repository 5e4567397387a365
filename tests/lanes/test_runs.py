import cv2
import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from lanseg.lanes.runs import Runs, components

paints = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=16)).filter(np.any)


@given(paints)
def test_runs_cover_exactly_the_paint(paint):
    np.testing.assert_array_equal(Runs.of(paint).pixels(), np.nonzero(paint))


@given(paints)
def test_touching_runs_make_the_blobs_that_opencv_finds(paint):
    runs = Runs.of(paint)
    ours = components(len(runs), *runs.touching())
    theirs = cv2.connectedComponents(paint.view(np.uint8))[1][runs.row, runs.start]
    np.testing.assert_array_equal(ours[:, None] == ours, theirs[:, None] == theirs)
