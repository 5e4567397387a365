import functools

import numpy as np
import pytest
from PIL import Image

from lanseg.config.data import DataConfig
from lanseg.data.formats import open_dataset
from lanseg.data.labels.schemes import KNOWN_IDS, SCHEMES
from lanseg.scenes import competition, generated_folder, render_scene, write_competition
from lanseg.system.errors import LansegError
from tests.data.files import check_dataset

SMALL = (384, 194)


@functools.cache
def scene(seed):
    return render_scene(seed, SMALL)


@pytest.fixture
def two_scenes(monkeypatch):
    """Where the demo is kept does not depend on how large it is."""

    def write(root, **options):
        return write_competition(root, size=(64, 32), roads=(2,), records=2, frames=1, test_frames=0)

    monkeypatch.setattr(competition, "write_competition", write)


def test_a_seed_always_gives_the_same_scene():
    for again, first in zip(render_scene(3, SMALL), scene(3), strict=True):
        np.testing.assert_array_equal(again, first)
    assert (scene(3)[1] != scene(4)[1]).any()


@pytest.mark.parametrize("first", [0, 10])
def test_any_record_of_ten_scenes_has_plenty_of_every_class(first):
    ids = np.stack([scene(seed)[1] for seed in range(first, first + 10)])
    assert set(np.unique(ids)) <= KNOWN_IDS
    assert np.bincount(SCHEMES["baidu9"].lookup[ids].ravel())[:9].min() > 500


def test_labels_lie_on_the_paint():
    for seed in range(10):
        image, ids = scene(seed)
        red, painted = image[..., 0].astype(float), (ids > 0) & (ids < 255)
        shifts = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
        assert max(shifts, key=lambda shift: red[np.roll(painted, shift, (0, 1))].mean()) == (0, 0)


@pytest.mark.slow
def test_a_full_size_scene_sits_as_the_competitions_frames_do():
    image, ids = render_scene(1, (3384, 1710))
    assert (image.shape, image.dtype, ids.shape) == ((1710, 3384, 3), np.uint8, (1710, 3384))
    assert 690 < np.flatnonzero(ids.any(axis=1))[0] < 770
    assert (ids == 255).mean() == pytest.approx(0.18, abs=0.03)
    assert (ids[-1] == 255).all()


@pytest.mark.parametrize("size", [(1, 1), (17, 33), (200, 16)])
def test_any_size_can_be_rendered(size):
    image, ids = render_scene(0, size)
    assert image.shape[:2] == ids.shape == size[::-1]


def test_both_copies_of_a_label_hold_the_ids_in_palette_and_grey_files(tmp_path):
    write_competition(tmp_path, size=SMALL, roads=(2,), records=1, frames=2, test_frames=0)
    for folder in ("Gray_Label", "Road02/Labels_road02"):
        labels = [Image.open(file) for file in sorted((tmp_path / folder).rglob("*_bin.png"))]
        assert {label.mode for label in labels} == {"L", "P"}
        for seed, label in enumerate(labels):
            np.testing.assert_array_equal(label, scene(seed)[1])


def test_an_unknown_layout_is_named(tmp_path):
    with pytest.raises(LansegError, match="Did you mean 'repacked'"):
        write_competition(tmp_path, layout="repackd")


@pytest.mark.slow
def test_the_demo_opens_with_no_options_and_has_every_class_in_both_splits():
    dataset, stats = check_dataset(open_dataset(DataConfig(path=str(generated_folder()))), skip_bad=False)
    assert dataset.classes == SCHEMES["baidu9"].classes
    assert (len(dataset.train), len(dataset.val), len(dataset.test)) == (180, 20, 6)
    assert stats.class_presence.sum(axis=0).min() >= 40
    assert set(np.unique([dataset.read_label(sample, stats.frame) for sample in dataset.val])) == set(range(9))


@pytest.mark.usefixtures("two_scenes")
def test_the_demo_is_written_once(tmp_path, monkeypatch):
    monkeypatch.setenv("LANSEG_CACHE", str(tmp_path))
    folder = generated_folder()
    written = {file: file.stat().st_mtime_ns for file in folder.rglob("*.jpg")}
    assert {file: file.stat().st_mtime_ns for file in generated_folder().rglob("*.jpg")} == written
    assert (len(written), list(tmp_path.iterdir())) == (2, [folder])


@pytest.mark.usefixtures("two_scenes")
def test_an_interrupted_demo_leaves_nothing_behind(tmp_path, monkeypatch):
    def interrupt_the_second(seed, size):
        if seed:
            raise KeyboardInterrupt
        return render_scene(seed, size)

    monkeypatch.setenv("LANSEG_CACHE", str(tmp_path))
    monkeypatch.setattr(competition, "render_scene", interrupt_the_second)
    with pytest.raises(KeyboardInterrupt):
        generated_folder()
    assert not list(tmp_path.iterdir())


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LANSEG_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(LansegError, match="Set LANSEG_CACHE"):
        generated_folder()
