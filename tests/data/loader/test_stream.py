import dataclasses
import itertools
import os
import shutil
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lanseg
from lanseg.config.schema import AugmentConfig
from lanseg.data.loader.augment import NO_AUGMENTATION, _placement
from lanseg.data.loader.batches import Sampler, Stream, repeat_factors
from lanseg.geometry import Geometry, warp
from lanseg.system.pool import ordered_map
from tests.data.files import save

SMALL = Geometry(size=(64, 32), frame=(100, 50))
STORED_AS_JPEG = Geometry(size=(512, 256), frame=(100, 50))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LANSEG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def stream(root, geometry=SMALL, augmentation=None):
    dataset = lanseg.open_dataset(root)
    sample_at = lambda position: dataset.train[position % len(dataset.train)]  # noqa: E731
    return Stream(dataset, sample_at, geometry, augmentation or AugmentConfig(), seed=3)


def read(source, groups, workers=0, **options):
    images, labels = zip(*dataclasses.replace(source, workers=workers, ahead=4, **options).batches(groups), strict=True)
    return np.concatenate(images), np.concatenate(labels)


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@given(st.integers(1, 40), st.integers(0, 2**31), st.integers(0, 10**6))
def test_every_pass_holds_each_sample_once(count, seed, number):
    sampler = Sampler(np.ones(count), seed)
    positions = range(number * count, (number + 1) * count)
    order = [sampler[position] for position in positions]
    assert sorted(order) == list(range(count))
    assert [Sampler(np.ones(count), seed)[position] for position in reversed(positions)] == order[::-1]


@pytest.mark.slow
@given(st.lists(st.floats(1, 5), min_size=1, max_size=12), st.integers(0, 99))
def test_samples_come_in_proportion_to_their_repeats(repeats, seed):
    sampler = Sampler(np.array(repeats), seed)
    counts = np.bincount([sampler[position] for position in range(150 * sampler.pass_length)])
    assert counts / counts.sum() == pytest.approx(np.array(repeats) / sum(repeats), rel=0.2)


def test_seeds_and_passes_shuffle_differently():
    orders = {tuple(Sampler(np.ones(20), seed)[20 * n + i] for i in range(20)) for seed in (0, 1) for n in (0, 1)}
    assert len(orders) == 4


def test_only_images_with_a_rare_class_repeat():
    presence = np.zeros((100, 3), bool)
    presence[:, 0] = presence[:4, 1] = True
    assert repeat_factors(presence, 0.36) == pytest.approx([3] * 4 + [1] * 96)
    assert (repeat_factors(presence, 0) == 1).all()


@pytest.mark.parametrize("geometry", [SMALL, STORED_AS_JPEG])
def test_a_sample_depends_only_on_its_position(roads, geometry):
    source = stream(roads, geometry)
    expected = read(source, [range(12)], cache=False)
    assert same(read(source, [range(0, 5), range(5, 12)], workers=3), expected)
    assert same(read(source, [[position] for position in range(12)], workers=1), expected)
    assert same(read(source, [[7, 8]]), [part[7:9] for part in expected])
    assert not np.array_equal(expected[0][0], expected[0][9])


def test_the_cache_is_used_renewed_and_mended(roads, tmp_path, cache):
    source = stream(shutil.copytree(roads, tmp_path / "roads"), augmentation=NO_AUGMENTATION)
    first = read(source, [[0]])
    (entry,) = (file for file in (cache / "samples").rglob("*") if file.is_file())
    written = entry.stat().st_ino
    assert same(read(source, [[0]]), first)
    assert entry.stat().st_ino == written

    entry.write_bytes(entry.read_bytes()[:-9])
    assert same(read(source, [[0]]), first)
    assert not same(read(dataclasses.replace(source, geometry=SMALL.model_copy(update={"crop_top": 9})), [[0]]), first)
    cv2.imwrite(source.sample_at(0).label, np.zeros((50, 100), np.uint8))
    assert not read(source, [[0]])[1][0, 1:].any()


def test_an_entry_is_small_even_for_noise(roads, tmp_path, cache):
    source = stream(shutil.copytree(roads, tmp_path / "roads"), Geometry(size=(1536, 512), frame=(1536, 512)))
    cv2.imwrite(source.sample_at(0).image, np.random.default_rng(0).integers(0, 256, (512, 1536, 3), np.uint8))
    cv2.imwrite(source.sample_at(0).label, np.eye(512, 1536, dtype=np.uint8))
    read(source, [[0]])
    assert 0 < sum(file.stat().st_size for file in (cache / "samples").rglob("*") if file.is_file()) <= 600_000


def test_a_full_cache_drops_what_was_used_longest_ago(roads, cache, monkeypatch):
    def entries():
        return {file: file.stat().st_size for file in cache.rglob("*") if file.is_file()}

    source = stream(roads)
    read(source, [range(4)])
    own = entries()
    others = [save(cache / f"samples/other/{index}", bytes(20_000)) for index in range(10)]
    for age, file in enumerate([*others, *own], 1):
        os.utime(file, (0, time.time() - 60 * age))
    read(source, [range(4)])
    limit = sum(entries().values()) + 1000
    monkeypatch.setenv("LANSEG_CACHE_GB", str(limit / 1e9))
    read(source, [range(9)])
    assert sum(entries().values()) <= limit and len(entries().keys() - own - set(others)) == 5
    assert own.keys() <= entries().keys() and others[0].exists() and not others[-1].exists()


def test_a_data_set_larger_than_the_cache_keeps_its_first_entries(roads, cache, monkeypatch):
    source, notices = stream(roads), []
    expected = read(source, [range(27)], cache=False)
    monkeypatch.setenv("LANSEG_CACHE_GB", "0.00005")
    assert np.array_equal(read(source, [range(27)], notify=notices.append)[0], expected[0])
    assert 0 < sum(file.stat().st_size for file in cache.rglob("*") if file.is_file()) <= 50_000
    assert len(notices) == 1 and "LANSEG_CACHE_GB" in notices[0]


def test_a_cache_that_cannot_be_written_gives_one_notice(roads, cache):
    source, notices = stream(roads), []
    expected = read(source, [range(4)], cache=False)
    cache.mkdir(exist_ok=True)
    Path(cache / "samples").write_text("a file in the folder's place")
    assert same(read(source, [range(4)], notify=notices.append), expected)
    assert len(notices) == 1
    assert "LANSEG_CACHE" in notices[0]


def test_a_mirror_swaps_left_and_right(roads):
    images, labels = read(stream(roads, augmentation=NO_AUGMENTATION), [[0]])
    mirrored = read(stream(roads, augmentation=NO_AUGMENTATION.model_copy(update={"flip": 1})), [[0]])
    assert same(mirrored, (images[:, :, ::-1], labels[:, [0, 2, 1], :, ::-1]))


def test_labels_follow_the_image_and_padding_is_ignored(roads):
    moves = NO_AUGMENTATION.model_copy(update={"flip": 0.5, "scale": 0.5, "shift": 0.2, "rotation": 20, "shear": 0.5})
    images, labels = read(stream(roads, augmentation=moves), [range(30)])
    valid = labels.sum(axis=1)
    assert valid.max() <= 258
    assert images[labels[:, 1:].sum(axis=1) > 250].min() > 215
    assert images[labels[:, 0] > 250].max() < 125
    padding = (images == 110).all(axis=3)
    assert padding.mean() > 0.05
    assert valid[padding].mean() < 3


@pytest.mark.slow
@given(position=st.integers(0, 999))
def test_labels_placed_in_pieces_equal_whole_planes_warped(roads, position):
    geometry = Geometry(size=(600, 300), frame=(100, 50))
    source = stream(roads, geometry, NO_AUGMENTATION.model_copy(update={"scale": 1, "rotation": 40, "shear": 1}))
    random = np.random.default_rng([source.seed, 1, position])
    random.random()
    matrix = _placement(source.augmentation, geometry.size, False, random)
    planes = geometry.coverage(source.dataset.read_label(source.sample_at(position), geometry.frame), 3)
    inside = cv2.erode(warp(np.full((300, 600), 255, np.uint8), matrix, geometry.size), None, borderValue=0) == 255
    for index, found in enumerate(read(source, [[position]])[1][0]):
        assert np.abs(found.astype(int) - warp(planes[index], matrix, geometry.size))[inside].max() <= 6


@pytest.mark.parametrize("name", ["brightness", "contrast", "gamma", "hue", "blur", "shadow"])
def test_each_colour_change_alters_the_image_alone(roads, name):
    plain = read(stream(roads, augmentation=NO_AUGMENTATION), [range(4)])
    amount = 30 if name == "hue" else 0.9
    images, labels = read(stream(roads, augmentation=NO_AUGMENTATION.model_copy(update={name: amount})), [range(4)])
    assert np.abs(images.astype(int) - plain[0]).mean() > 0.5
    assert np.array_equal(labels, plain[1])


def test_the_pool_reads_only_so_far_ahead():
    taken = itertools.count()
    results = ordered_map(lambda item: item * 2, taken, workers=2, ahead=5)
    assert [next(results) for _ in range(3)] == [0, 2, 4]
    assert next(taken) <= 8


@pytest.mark.parametrize("allowed", [0, 2])
def test_a_low_limit_on_threads_means_fewer_workers(monkeypatch, allowed):
    real_start, baseline = threading.Thread.start, set(threading.enumerate())

    def start(thread):
        if len(set(threading.enumerate()) - baseline) >= allowed:
            raise RuntimeError("can't start new thread")
        real_start(thread)

    monkeypatch.setattr(threading.Thread, "start", start)
    assert list(ordered_map(str, range(20), workers=8)) == [str(number) for number in range(20)]
