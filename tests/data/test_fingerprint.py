import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.data.fingerprint import FINGERPRINT_BYTES, NEAR, find_copies, fingerprint_of, fingerprint_of_file
from lanseg.media.images import read_image
from lanseg.scenes import render_scene
from tests.data.files import checked, save, stripes


@pytest.fixture(scope="module")
def scenes():
    return [render_scene(seed, (701, 395))[0] for seed in range(4)]


def test_a_copy_is_found_after_compressing_or_resizing(scenes, tmp_path):
    known = [fingerprint_of_file(save(tmp_path / f"{index}.bmp", scene)) for index, scene in enumerate(scenes)]
    copies = [
        scenes[1],
        cv2.resize(scenes[2], (320, 320), interpolation=cv2.INTER_AREA),
        cv2.resize(scenes[0], (1402, 790)),
        cv2.convertScaleAbs(scenes[3], alpha=0.9),
    ]
    found = [fingerprint_of_file(save(tmp_path / f"{index}.jpg", copy)) for index, copy in enumerate(copies)]
    assert find_copies(found, known).tolist() == [1, 2, 0, 3]
    assert find_copies(known[:2], known[2:]).tolist() == [-1, -1]


def test_a_timestamp_does_not_make_dark_frames_alike(scenes):
    dark = [cv2.putText(scene // 6, "2024/01/01 12:00", (9, 380), 0, 2, (255, 255, 255), 6) for scene in scenes]
    first, *others = map(fingerprint_of, dark)
    assert find_copies(others, [first]).tolist() == [-1, -1, -1]


def test_fingerprints_are_those_that_checkpoints_store():
    rows, columns = np.mgrid[:90, :160]
    picture = np.dstack([(rows * columns // 9 % 256).astype(np.uint8)] * 3)
    assert fingerprint_of(picture).tobytes().hex() == "9841377bedab723175d6cf47a4372247cbee002b13d70b67d22cf82bc9cb21f1"


def test_blank_pictures_are_known_by_their_pixels():
    black, grey = (fingerprint_of(np.full((40, 64, 3), level, np.uint8)) for level in (0, 90))
    assert find_copies([black, grey], [grey]).tolist() == [-1, 0]


@pytest.mark.parametrize("size", [(701, 395), (200, 100)])
def test_the_check_stores_each_files_fingerprint(scenes, tmp_path, size):
    for split, scene in zip(("train", "val"), scenes, strict=False):
        save(tmp_path / split / "images/a.jpg", cv2.resize(scene, size))
        save(tmp_path / split / "masks/a.png", stripes(1, size=size))
    stored = checked(tmp_path)[1].fingerprints
    for split in ("train", "val"):
        assert stored[split].tolist() == [fingerprint_of_file(tmp_path / split / "images/a.jpg").tolist()]


@given(st.integers(0, 2**32), st.integers(0, 60))
def test_the_search_finds_what_comparing_every_pair_finds(seed, count):
    random = np.random.default_rng(seed)
    known = random.integers(0, 2, (count, 8 * FINGERPRINT_BYTES), np.uint8)
    own = known.copy()
    for bits in own:
        bits[random.choice(len(bits), random.integers(NEAR - 2, NEAR + 3), replace=False)] ^= 1
    expected = [index if (own[index] != known[index]).sum() <= NEAR else -1 for index in range(count)]
    assert find_copies(np.packbits(own, axis=1), np.packbits(known, axis=1)).tolist() == expected


def test_frames_of_a_real_drive_are_told_apart(shared_data):
    files = sorted((shared_data / "dashcam/train/images").glob("*.jpg"))[::40]
    halves = [fingerprint_of(cv2.resize(read_image(file), None, fx=0.5, fy=0.5)) for file in files]
    assert find_copies(halves, list(map(fingerprint_of_file, files[:5]))).tolist() == [*range(5), *[-1] * 5]
