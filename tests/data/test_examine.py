import os
import pickle

import numpy as np
import pytest

from lanseg.data import examine as checking
from lanseg.system.errors import LansegError
from tests.data.files import check_dataset, checked, names, opened, pasted, photo, save, stripes, write_pairs


@pytest.fixture
def root(tmp_path):
    write_pairs(tmp_path, [stripes(1), stripes(255, 1, 2), stripes(), stripes(1, 2), stripes(2)])
    save(tmp_path / "train.txt", "".join(f"images/{index}.jpg masks/{index}.png\n" for index in range(4)))
    save(tmp_path / "val.txt", "images/4.jpg masks/4.png\n")
    return tmp_path


@pytest.fixture
def decoded(monkeypatch):
    paths, read_frame = [], checking.read_frame
    monkeypatch.setattr(
        checking, "read_frame", lambda path, *rest, **how: paths.append(path) or read_frame(path, *rest, **how)
    )
    return paths


def test_the_statistics_describe_the_training_split(root):
    mask = stripes(0, 1, 2)
    mask[:3] = 255
    save(root / "masks/1.png", mask)
    _, stats = checked(root)
    assert stats.frame == (64, 40)
    np.testing.assert_array_equal(stats.label_tops, [0.5, 0.5, np.nan, 0.5])
    assert stats.class_pixels.tolist() == [4 * 64 * 40 - 3 * 64 - 400, 240, 160]
    assert stats.class_presence.tolist() == [[1, 1, 0], [1, 1, 1], [1, 0, 0], [1, 1, 1]]
    pixels = np.concatenate([photo(index).reshape(-1, 3) for index in range(4)]) / 255
    np.testing.assert_allclose(stats.mean, pixels.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(stats.std, pixels.std(axis=0), atol=0.06)


@pytest.mark.parametrize("stretch", [bytes(512), b"\xff\x42 other data" * 9])
def test_a_jpeg_damaged_in_the_middle_is_bad(root, stretch):
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)
    data = save(root / "images/2.jpg", noise).read_bytes()
    save(root / "images/2.jpg", data[:900] + stretch + data[900 + len(stretch) :])
    with pytest.raises(LansegError, match=r"2\.jpg is cut short or damaged"):
        checked(root)


def test_missing_and_cut_short_files_are_reported_together_or_skipped(root):
    (root / "images/0.jpg").unlink()
    os.truncate(root / "images/2.jpg", 700)
    with pytest.raises(
        LansegError, match=r"(?s)train\.txt:1: \S+0\.jpg is missing.*train\.txt:3: \S+2\.jpg is cut.*--skip-bad"
    ):
        checked(root)
    dataset, stats = checked(root, skip_bad=True)
    assert names(dataset.train) == ["images/1.jpg", "images/3.jpg"]
    assert len(stats.label_tops) == 2
    assert any("Skipped 2 of 5" in note for note in dataset.notes)


def test_skipping_cannot_empty_a_split(root):
    (root / "masks/4.png").unlink()
    with pytest.raises(LansegError, match="leaves no val sample"):
        checked(root, skip_bad=True)


def test_different_sizes_name_both_files(root):
    save(root / "masks/0.png", stripes(1, size=(32, 20)))
    with pytest.raises(LansegError, match=r"0\.png is 32×20 but its image \S+0\.jpg is 64×40"):
        checked(root)


def test_no_lane_pixel_anywhere(tmp_path):
    with pytest.raises(LansegError, match="background is a class"):
        checked(write_pairs(tmp_path, [stripes()] * 3))


def test_a_validation_split_with_no_lanes_is_a_warning(root):
    save(root / "masks/4.png", stripes())
    assert "No validation label has a lane pixel" in " ".join(checked(root)[0].notes)


def test_only_changed_files_are_read_again(root, decoded):
    _, first = checked(root)
    _, second = checked(root)
    assert len(decoded) == 5
    assert np.array_equal(first.class_pixels, second.class_pixels)
    save(root / "masks/2.png", stripes(1, 1, 1))
    assert checked(root)[1].class_pixels[1] == first.class_pixels[1] + 240
    assert decoded[5:] == [str(root / "images/2.jpg")]


def test_other_classes_are_checked_afresh(root):
    checked(root)
    save(root / "classes.txt", "background\nlane")
    with pytest.raises(LansegError, match="value 2"):
        checked(root)


def test_repeated_rows_are_kept_and_read_once(root, decoded):
    save(root / "train.txt", (root / "train.txt").read_text() * 500)
    dataset, stats = checked(root)
    assert len(set(names(dataset.train))) == len(stats.label_tops) == 2000
    assert len(decoded) == 5


def test_an_unwritable_or_damaged_cache_is_no_error(root, monkeypatch, tmp_path_factory):
    cache = tmp_path_factory.mktemp("own")
    monkeypatch.setenv("LANSEG_CACHE", str(save(cache / "file", "") / "below"))
    expected = checked(root)[1].class_pixels.tolist()
    monkeypatch.setenv("LANSEG_CACHE", str(cache))
    checked(root)
    assert [os.truncate(file, 60) for file in (cache / "checks").iterdir()]
    assert checked(root)[1].class_pixels.tolist() == expected


def test_progress_counts_to_the_end_and_the_result_pickles(root):
    calls = []
    dataset, _ = check_dataset(opened(root), skip_bad=False, progress=lambda *call: calls.append(call))
    assert calls == [(done, 5) for done in range(1, 6)]
    assert pickle.loads(pickle.dumps(dataset)) == dataset


def test_a_lane_class_that_covers_the_frame_is_refused(tmp_path):
    with pytest.raises(LansegError, match="lane covers 97%") as refusal:
        checked(write_pairs(tmp_path, [stripes(0, background=1)] * 3))
    assert check_dataset(pasted(tmp_path, refusal, "data.kinds"), skip_bad=False)[0].classes.kinds[1] == "other"


def test_labels_show_how_far_down_lanes_go(tmp_path):
    mask = stripes(1, 1)
    mask[len(mask) * 3 // 4 :] = 0
    assert checked(write_pairs(tmp_path, [mask] * 3))[1].near_end == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("are_whole", [True, False])
def test_masks_show_whether_lanes_are_drawn_through_their_gaps(tmp_path, are_whole):
    mask = stripes(1, 1, 2)
    if not are_whole:
        mask[[24, 25, 31, 32], 10:] = 0
    mask[30:32, 40:43] = 3
    save(tmp_path / "classes.txt", "background\nsolid\ndashed\narrow")
    assert checked(write_pairs(tmp_path, [mask] * 3))[0].whole_lanes == are_whole
