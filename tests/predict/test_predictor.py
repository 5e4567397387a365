import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lanseg.classes import Classes
from lanseg.config.schema import BirdsEye
from lanseg.geometry import Geometry
from lanseg.lanes import Road
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError
from tests.predict.models import FRAME, ColourModel, iou, metadata, road, save, trained_run, write_run

LOPSIDED = Geometry(
    size=(160, 160),
    frame=FRAME,
    birds_eye=BirdsEye(source=((20, 50), (250, 55), (0, 144), (256, 144)), target=((0, 0), (0.8, 0), (0.3, 1), (1, 1))),
)
SIDES = Classes.from_names(["background", "left", "right"])


class SideModel(ColourModel):
    """Names a marking by its side of the grid, so a mirror that forgets to swap classes cancels itself out."""

    def __call__(self, images):
        background, *marked = super().__call__(images).transpose(1, 0, 2, 3)
        left = np.arange(images.shape[2]) < images.shape[2] / 2
        return np.stack([background, sum(marked) * left, sum(marked) * ~left], axis=1)


class Constant(ColourModel):
    def __init__(self, lane, **options):
        super().__init__(**options)
        self.lane = lane

    def __call__(self, images):
        return np.stack([np.full(images.shape[:3], share, np.float32) for share in (1 - self.lane, self.lane)], axis=1)


@pytest.mark.core
def test_a_checkpoint_finds_the_lanes_in_an_array_a_file_or_a_pillow_image(tmp_path):
    image, truth = road(1)
    predictor = Predictor(str(trained_run()))
    found = predictor(image)
    assert iou(found.mask, truth) > 0.7
    assert [lane.ego for lane in found.lanes] == ["left", "right"]
    assert abs(found.offset) < 0.2
    assert found.overlay().shape == image.shape and (found.overlay() != image).any()
    for other in (save(tmp_path / "a.png", image), Image.fromarray(image).convert("RGBA")):
        assert np.array_equal(predictor(other).mask, found.mask)


def test_a_frame_with_no_lanes_gives_an_empty_list():
    found = Predictor(trained_run())(np.full((144, 256, 3), 70, np.uint8))
    assert found.lanes == [] and found.offset is None


@given(st.integers(1, 300), st.integers(1, 300), st.booleans())
def test_the_mask_has_the_size_of_any_frame(width, height, tta):
    found = Predictor([ColourModel()], tta=tta)(np.full((height, width, 3), 235, np.uint8))
    assert found.mask.shape == found.overlay().shape[:2] == (height, width)
    assert found.mask[-1].all()


@pytest.mark.parametrize(
    ("image", "advice"),
    [
        (np.zeros((8, 8), np.uint8), "height×width×3"),
        (np.zeros((3, 8, 8), np.uint8), "height×width×3"),
        (np.zeros((0, 8, 3), np.uint8), "height×width×3"),
        (np.zeros((8, 8, 3), np.float32), "uint8"),
        (["a.jpg"], "stream"),
        (None, "NoneType"),
        ("missing.jpg", "missing.jpg"),
    ],
)
def test_a_wrong_image_is_explained(image, advice):
    with pytest.raises(LansegError, match=advice):
        Predictor([ColourModel()])(image)


def test_a_stream_is_lazy_ordered_and_batched():
    model, taken = ColourModel(), itertools.count()
    predictor = Predictor([model])
    buffer = road(0)[0]

    def camera():
        while True:
            buffer[:] = road(next(taken))[0]
            yield buffer

    masks = [found.mask for found in itertools.islice(predictor.stream(camera()), 20)]
    assert next(taken) < 50 and model.shapes[0][0] > 1
    assert all(np.array_equal(mask, predictor(road(seed)[0]).mask) for seed, mask in enumerate(masks))


def test_tta_adds_a_mirror_and_scales_but_an_export_keeps_its_size():
    checkpoint, export = ColourModel(), ColourModel(any_size=False)
    Predictor([checkpoint, export], tta=True)(road(0)[0])
    assert sorted(shape[2] for shape in checkpoint.shapes) == [96, 96, 128, 128, 160, 160]
    assert [shape[2] for shape in export.shapes] == [128, 128]


def test_tta_swaps_left_and_right_classes():
    image, truth = road(2)
    truth[:, 128:] *= 2
    found = Predictor([SideModel(SIDES)], tta=True)(image)
    assert all(iou(found.mask == side, truth == side) > 0.85 for side in (1, 2))


def test_tta_and_ensembles_stay_aligned_in_a_lopsided_birds_eye_view():
    image, truth = road(3)
    for backends in ([ColourModel(geometry=LOPSIDED)], [ColourModel(geometry=LOPSIDED), ColourModel()]):
        assert iou(Predictor(backends, tta=True)(image).mask, truth) > 0.85


@pytest.mark.parametrize("tta", [False, True])
def test_each_model_of_an_ensemble_counts_the_same(tta):
    found = Predictor([Constant(0.3), Constant(0.9, any_size=False)], tta=tta)(road(0)[0])
    assert found.mask[100, 100] == 1 and found.confidence[100, 100] == pytest.approx(0.6)


def test_an_ensemble_with_other_classes_is_refused(tmp_path):
    other = write_run(tmp_path / "kerbs", metadata(Classes.from_names(["background", "kerb"])))
    with pytest.raises(LansegError, match=r"same classes.*kerbs has background, kerb"):
        Predictor([trained_run(), other])


@pytest.mark.parametrize(("device", "message"), [("tpu", "Unknown device"), ("gpu:99", "CUDA devices")])
def test_a_device_that_is_not_there_is_an_error(device, message):
    with pytest.raises(LansegError, match=message):
        Predictor(trained_run(), device=device)


@pytest.mark.gpu
def test_a_gpu_gives_the_masks_of_the_cpu():
    on_gpu = Predictor(trained_run())
    if not on_gpu.backends[0].on_gpu:
        pytest.skip("no CUDA device")
    image = road(4)[0]
    assert iou(on_gpu(image).mask, Predictor(trained_run(), device="cpu")(image).mask) > 0.99


def test_a_sixteen_bit_pillow_image_is_scaled():
    grey = road(1)[0][..., 0]
    found = Predictor([ColourModel()])(Image.fromarray(grey.astype(np.uint16) * 257))
    assert np.array_equal(found.image[..., 0], grey)


@pytest.mark.parametrize("size", [(200, 120), (256, 144), (1001, 303), (360, 640)])
def test_a_videos_frame_gives_the_mask_that_the_same_image_does(size):
    predictor, image = Predictor([ColourModel()]), road(1, size)[0]
    assert iou(next(predictor.track([image])).mask, predictor(image).mask) > 0.95


def test_tracking_is_smoothed_unless_asked_and_numbers_the_frames():
    predictor, frames = Predictor([ColourModel()]), [*[road(1)[0]] * 3, np.full((144, 256, 3), 70, "u1")]
    *_, last = predictor.track(frames, fps=30)
    assert (last.number, last.time, len(last.lanes)) == (3, 0.1, 2)
    assert list(predictor.track(frames, smooth=False))[-1].lanes == []


@pytest.mark.parametrize(("kind", "is_tinted"), [("line", True), ("other", True), ("slot", False)])
def test_the_overlay_needs_a_mask_only_for_what_the_lanes_do_not_show(kind, is_tinted):
    classes = Classes.from_names(["background", "a"], kinds=("background", kind))
    found = replace(Predictor([ColourModel(classes)])(road(1)[0]), known_road=Road(frame=FRAME))
    assert (found.overlay()[60:] != found.image[60:]).any() == is_tinted
