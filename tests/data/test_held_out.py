"""What is scored is never trained on."""

import shutil

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.config.data import DataConfig
from lanseg.config.schema import TrainConfig
from lanseg.media.images import read_image
from lanseg.system.errors import LansegError
from lanseg.training.plan.data import load_data
from tests.data.files import checked, names, opened, photo, save, stripes, write_pairs
from tests.predict.videos import write_video


def write_splits(root, first=0, **counts):
    for split, count in counts.items():
        write_pairs(root / split, [stripes(1)] * count, first=first)
        first += count
    return root


def resized(file):
    return cv2.resize(read_image(file), (128, 80))


def loaded(path, unlabelled=(), **settings):
    train = TrainConfig(unlabelled=list(map(str, unlabelled)))
    return load_data(DataConfig(path=path if isinstance(path, list) else str(path), **settings), train, lambda *_: None)


def test_copies_of_validation_and_test_images_are_not_trained_on(tmp_path):
    root = write_splits(tmp_path, train=5, val=2, test=2)
    shutil.copy(root / "val/images/5.jpg", root / "train/images/0.jpg")
    save(root / "train/images/3.jpg", resized(root / "test/images/8.jpg"))
    save(root / "train/masks/3.png", stripes(1, size=(128, 80)))
    (root / "test/masks/7.png").write_text("A test label is not needed for training.")
    data = loaded(root)
    assert names(data.dataset.train) == [f"train/images/{index}.jpg" for index in (1, 2, 4)]
    assert (len(data.dataset.val), len(data.class_presence), len(data.fingerprints["train"])) == (2, 3, 3)
    assert "train/images/0.jpg (same as val/images/5.jpg)" in data.dataset.notes[-1]
    assert len(loaded(root, keep_copies=True).dataset.train) == 5


def test_no_set_trains_on_what_another_holds_out(tmp_path):
    one, other = write_splits(tmp_path / "one", train=2, val=2), write_splits(tmp_path / "other", 3, train=3, val=1)
    paths = [str(one), str(other)]
    expected = ["one/train/images/0.jpg", "one/train/images/1.jpg", *(f"other/train/images/{n}.jpg" for n in (4, 5))]
    assert names(loaded(paths).dataset.train) == names(lanseg.open_dataset(paths).train) == expected
    report = lanseg.check([one, other])
    assert report["duplicates"] == [
        {"split": "val", "name": "one/val/images/3.jpg", "train": "other/train/images/3.jpg"}
    ]
    assert (report["counts"]["train"], report["sets"]["other"]["counts"]["train"]) == (4, 2)


def test_a_validation_split_that_is_the_training_split_is_made_anew(tmp_path):
    write_pairs(tmp_path / "train", [stripes(1)] * 5)
    shutil.copytree(tmp_path / "train", tmp_path / "val")
    dataset, _ = checked(tmp_path)
    assert (len(dataset.train), names(dataset.val)) == (4, ["train/images/4.jpg"])


def test_a_set_with_nothing_else_to_train_on_is_refused(tmp_path):
    write_pairs(tmp_path / "train", [stripes(1)] * 2)
    write_pairs(tmp_path / "val", [stripes(1)] * 3)
    with pytest.raises(LansegError, match=r"Every training image .* data\.keep_copies=true"):
        checked(tmp_path)


def test_one_image_is_not_scored_against_itself(tmp_path):
    with pytest.raises(LansegError, match="--overfit"):
        loaded(write_pairs(tmp_path, [stripes(1)]))


def test_a_made_split_keeps_a_rare_class_and_an_images_rows_together(tmp_path):
    write_pairs(tmp_path, [stripes(1)] * 8 + [stripes(1, 2)] * 2)
    save(tmp_path / "all.txt", "".join(f"images/{index}.jpg masks/{index}.png\n" for index in range(10)) * 2)
    dataset, stats = checked(tmp_path)
    assert names(dataset.val) == ["images/0.jpg", "images/0.jpg#2", "images/1.jpg", "images/1.jpg#2"]
    assert dataset.skipped["frames next to the validation frames"] == ["images/2.jpg", "images/2.jpg#2"]
    assert stats.class_presence[:, 2].sum() == 4


@pytest.mark.parametrize("others", [{"train": 2, "val": 1}, {"train": 2}, {"drive": 2}])
@pytest.mark.parametrize("name", ["holdout", "eval"])
def test_a_folder_that_names_no_split_is_not_trained_on(tmp_path, others, name):
    root = write_splits(tmp_path, **others, **{name: 3})
    assert len(opened(root).train) == 2 and "data.other_folders" in opened(root).notes[0]
    assert (len(opened(root, other_folders="train").train), len(opened(root, other_folders="test").test)) == (5, 3)


def test_any_name_is_no_split_beside_train(tmp_path):
    assert len(opened(write_splits(tmp_path / "a", train=2, val=1, night=3)).train) == 2
    assert len(opened(write_splits(tmp_path / "b", day=2, val=1, night=3)).train) == 5


def test_a_row_that_names_no_split_is_not_trained_on(tmp_path):
    write_pairs(tmp_path, [stripes(1)] * 3)
    rows = (f"images/{at}.jpg,masks/{at}.png,{split}\n" for at, split in enumerate(["train", "val", "final"]))
    assert names(opened(save(tmp_path / "all.csv", "".join(rows))).train) == ["images/0.jpg"]


@pytest.mark.parametrize("is_own_root", [True, False])
def test_unlabelled_frames_of_a_data_sets_root_are_neither_held_out_nor_masks(tmp_path, is_own_root):
    root = write_splits(tmp_path / "set", train=2, val=2, test=2, holdout=1)
    save(root / "to_label/a.png", photo(50))
    save(root / "to_label/copy.png", resized(root / "test/images/4.jpg"))
    labelled = root if is_own_root else write_splits(tmp_path / "mine", 20, train=2, val=1)
    used = names(loaded(labelled, [root]).unlabelled.dataset.train)
    assert used == ["to_label/a", *([] if is_own_root else ["to_label/copy"]), "train/images/0", "train/images/1"]


def test_unlabelled_frames_keep_the_order_that_released_runs_have(tmp_path):
    order = ["z/10", "z/9", "z/a/1", "b/10", "b/9"]
    for seed, name in enumerate(order, 20):
        save(tmp_path / f"{name}.jpg", photo(seed))
    data = loaded(write_splits(tmp_path / "set", train=2, val=1), [tmp_path / "z", tmp_path / "b/*.jpg"])
    assert [sample.image for sample in data.unlabelled.dataset.train] == [f"{tmp_path}/{name}.jpg" for name in order]


@pytest.mark.parametrize("cache", ["full", "unwritable"])
def test_a_video_needs_a_cache_and_says_so(tmp_path, monkeypatch, cache):
    video = write_video(tmp_path / "drive.mp4", [photo(seed + 9, (128, 80)) for seed in range(20)])
    monkeypatch.setenv("LANSEG_CACHE_GB", "0")
    monkeypatch.setenv("LANSEG_CACHE", str(tmp_path / "cache" if cache == "full" else video / "cache"))
    data = write_splits(tmp_path / "set", train=2, val=1)
    with pytest.raises(LansegError, match="set LANSEG_CACHE to another folder"):
        loaded(data, [video])
    monkeypatch.delenv("LANSEG_CACHE_GB")
    monkeypatch.setenv("LANSEG_CACHE", str(tmp_path / "other"))
    for _ in ("decoded", "cached"):
        frames = loaded(data, [video]).unlabelled.dataset.train
        assert len(frames) == 4 and all(np.ptp(cv2.imread(frame.image)) > 50 for frame in frames)
