"""The number of devices does not change the mathematics."""

import functools
import os
import socket
import sys

import cv2
import numpy as np
import paddle
import pytest

import lanseg
from lanseg.checkpoint import find_checkpoint, read_checkpoint
from lanseg.models.blocks import Network
from lanseg.training.engine import optimizer, step
from tests.training.runs import TINY, TRAIN, finish, fit, flat, last, rows, start, together, train, write_roads

pytestmark = pytest.mark.slow
# SGD, because Adam magnifies rounding wherever a gradient is nearly zero.
SAME = [*TINY, "--norm", "group", "--batch-size", 24, "--steps", 4, "--lr", 0.05, "--set", "optimizer.name=sgd"]
BATCH_NORM = [*SAME, "--norm", "batch", "--batch-per-device", 24]
NHWC = ["--compile", "--layout", "nhwc"]


def rank_1_cannot_compile(patch, rank):
    if rank == 1:
        patch(paddle.jit, "to_static", None)


def rank_1_fits_five_images(patch, rank):
    def forward(self, images, real=Network.forward):
        if rank == 1 and images.shape[0] > 5:
            raise MemoryError("ResourceExhaustedError: Out of memory error on GPU 1.")
        return real(self, images)

    patch(Network, "forward", forward)


def rank_1_gets_nan(steps, patch, rank):
    def call(self, *arguments, real=step.TrainStep.__call__, real_forward=step.forward, **options):
        factor = float("nan") if rank == 1 and self._group.monitor.step in steps else 1.0
        patch(step, "forward", lambda network, plan, inputs: real_forward(network, plan, inputs * factor))
        return real(self, *arguments, **options)

    patch(step.TrainStep, "__call__", call)


def muon_counted(least, log, patch, rank):
    def counted(matrix, real=optimizer.orthogonalize):
        with log.open("a") as file:
            file.write(os.environ["PADDLE_TRAINER_ID"])
        return real(matrix)

    patch(optimizer, "_WORTH_SHARING", least)
    patch(optimizer, "orthogonalize", counted)


@pytest.fixture(scope="module")
def cases(roads, tmp_path_factory):
    """Those that run on one rank as well as on several."""
    folder, data = tmp_path_factory.mktemp("cases"), ["--data", roads]
    fit(*TINY, *data, "--norm", "group", "--steps", 80, "--out", folder / "learnt")
    unlabelled = write_roads(folder / "other", train=6, val=0, seed=5) / "train" / "images"
    for file in unlabelled.iterdir():
        cv2.imwrite(str(file), cv2.imread(str(file)) // 4 * 3)
    teacher = [*SAME, *data, "--batch-size", 4, "--unlabelled", unlabelled]
    return {
        "same": [*SAME, *data],
        "batch_norm": [*BATCH_NORM, *data],
        # A learning rate this small leaves every weight as it is.
        "scored": [*TINY, *data, "--weights", folder / "learnt" / "last", "--steps", 1, "--lr", 1e-30],
        "device_pipeline": [*SAME, *data, "--batch-size", 6, "--set", "data.pipeline=device"],
        "teacher": teacher,
        "teacher_on_device": [*teacher, "--set", "data.pipeline=device"],
        "two_sets": [*SAME, *data, "--data", write_roads(folder / "second", 3, 2, seed=1), "--batch-size", 4],
    }


@pytest.fixture(scope="module")
def one_rank(cases, tmp_path_factory):
    @functools.cache
    def run(name):
        fit(*cases[name], "--batch-per-device", 24, "--out", out := tmp_path_factory.mktemp(name))
        return out

    return run


@pytest.fixture(scope="module")
def two(roads, cases, tmp_path_factory):
    folder, tiny = tmp_path_factory.mktemp("two"), [*TINY, "--data", roads]
    few = write_roads(folder / "few", train=5, val=1)
    deeplab = ["--model", "deeplabv3p", "--no-pretrained", "--size", "64x32", "--set", "optimizer.name=adamw"]
    return together(
        2,
        folder,
        **{**cases, "same": [*cases["same"], "--batch-per-device", 4]},
        compiled=[*cases["batch_norm"], "--compile"],
        synchronised=[*cases["batch_norm"], "--sync-norm", *NHWC],
        fell_back=[*cases["same"], *NHWC, rank_1_cannot_compile],
        deeplab=[*deeplab, "--data", few, "--batch-per-device", 1, "--steps", 12],
        muon_shared=[*tiny, "--steps", 2, functools.partial(muon_counted, 0, folder / "shared.log")],
        muon_apart=[*tiny, "--steps", 2, functools.partial(muon_counted, 1e30, folder / "apart.log")],
        one_nan=[*tiny, "--steps", 4, "--save-every", 1, functools.partial(rank_1_gets_nan, [3])],
        always_nan=[*tiny, "--steps", 999, "--save-every", 5, functools.partial(rank_1_gets_nan, range(6, 999))],
        searched=[*tiny, "--steps", 1, "--batch-size", 16, rank_1_fits_five_images, "--batch-per-device", "auto"],
    )


@pytest.fixture(scope="module", params=[(3, 8), (8, 3)])
def many(request, cases, tmp_path_factory):
    ranks, per_device = request.param
    same = [*cases["same"], "--batch-per-device", per_device]
    jobs = together(ranks, tmp_path_factory.mktemp("many"), same=same, scored=cases["scored"])
    assert f"{per_device} per device × {ranks} devices = 24" in jobs["same"].output
    return jobs


def assert_same_training(run, reference):
    ours, theirs = last(run), last(reference)
    assert np.abs(flat(ours.weights) - flat(theirs.weights)).max() < 5e-5
    # The momentum is made of gradients alone, so it cannot agree merely because the weights started equal.
    momentum = [flat({k: v for k, v in each.state.items() if k.startswith("momentum/")}) for each in (ours, theirs)]
    assert np.linalg.norm(momentum[0] - momentum[1]) < 2e-3 * np.linalg.norm(momentum[1])
    assert [row["loss"] for row in rows(run)] == pytest.approx([row["loss"] for row in rows(reference)], rel=1e-4)


@pytest.mark.core
@pytest.mark.parametrize("name", ["same", "device_pipeline", "teacher", "teacher_on_device", "two_sets"])
def test_two_ranks_train_as_one(one_rank, two, name):
    assert_same_training(two[name].run, one_rank(name))
    assert ("augmentation on the device" in two[name].output) == ("device" in name)
    assert 0 <= rows(two[name].run)[-1]["data_wait"] <= 1
    ours, theirs = (rows(run)[-1]["val"].get("by_data", {}) for run in (two[name].run, one_rank(name)))
    assert len(ours) == (2 if name == "two_sets" else 0)
    for key, scores in ours.items():
        assert sum(scores["predicted_pixels"].values()) == sum(theirs[key]["predicted_pixels"].values())


def test_accumulation_trains_as_one_large_batch(cases, one_rank, two, tmp_path):
    assert "4 per device × 2 devices × 3 accumulated = 24" in two["same"].output
    output = fit(*cases["same"], "--batch-per-device", 5, "--out", tmp_path)
    assert "4 per device × 1 device × 6 accumulated = 24" in output
    assert_same_training(tmp_path, one_rank("same"))


def test_more_ranks_train_and_score_as_one(one_rank, many):
    assert_same_training(many["same"].run, one_rank("same"))
    assert rows(many["scored"].run)[-1]["val"] == rows(one_rank("scored"))[-1]["val"]


@pytest.mark.core
def test_five_images_score_the_same_on_one_rank_on_two_and_in_eval(roads, one_rank, two):
    expected = rows(one_rank("scored"))[-1]["val"]
    assert 0.3 < expected["foreground_miou"] < 1
    assert rows(two["scored"].run)[-1]["val"] == expected
    assert lanseg.evaluate(two["scored"].run / "last", roads)["iou"] == expected["iou"]


@pytest.mark.core
def test_compiled_ranks_match_eager_ones_with_batch_norm(two):
    assert "2 CPU ranks, eager" in two["batch_norm"].output
    assert "2 CPU ranks, compiled" in two["compiled"].output
    assert_same_training(two["compiled"].run, two["batch_norm"].run)
    means = [value for name, value in last(two["compiled"].run).weights.items() if name.endswith("_mean")]
    assert means and all(value.any() for value in means)


def test_all_ranks_turn_off_the_one_option_that_fails_on_one_of_them(one_rank, two):
    output = two["fell_back"].output
    assert "2 CPU ranks, eager, NHWC" in output
    assert "Compiling is turned off on all ranks, because it failed its self-test on rank 1: TypeError" in output
    assert_same_training(two["fell_back"].run, one_rank("same"))


@pytest.mark.core
def test_our_synchronised_batch_norm_makes_two_ranks_one(one_rank, two):
    assert "Compiling is turned off: here batch norm" in two["synchronised"].output
    assert "2 CPU ranks, eager, NHWC, synchronised batch norm" in two["synchronised"].output
    assert_same_training(two["synchronised"].run, one_rank("batch_norm"))


def test_the_trial_step_changes_nothing(cases, one_rank, tmp_path, monkeypatch):
    expected = last(one_rank("batch_norm")).state
    monkeypatch.setattr(step.TrainStep, "trial", lambda *_: None)
    fit(*cases["batch_norm"], "--out", tmp_path)
    assert np.array_equal(flat(last(tmp_path).state), flat(expected))


@pytest.mark.core
def test_deeplab_trains_with_one_image_a_rank(two):
    losses = [row["loss"] for row in rows(two["deeplab"].run)]
    assert np.mean(losses[-3:]) < 0.95 * np.mean(losses[:3])


@pytest.mark.core
def test_ranks_that_divide_muons_matrices_do_each_once_and_get_the_same_bits(two):
    shared, apart = ((two["same"].run.parent / name).read_text() for name in ("shared.log", "apart.log"))
    assert set(shared) == {"0", "1"} and 2 * len(shared) == len(apart)
    ours, theirs = (flat(last(two[name].run).state) for name in ("muon_shared", "muon_apart"))
    assert ours.tobytes() == theirs.tobytes()


def test_all_ranks_skip_a_step_that_is_not_finite_on_one(two):
    run = two["one_nan"].run
    assert [row["loss"] is None for row in rows(run)] == [False, False, True, False]
    folders = (run / "checkpoints" / f"step-00000000{number}" for number in (2, 3))
    before, after = (read_checkpoint(find_checkpoint(folder), with_state=True) for folder in folders)
    assert np.array_equal(flat({**before.weights, **before.state}), flat({**after.weights, **after.state}))


def test_repeated_bad_steps_end_the_run_and_name_the_samples(two):
    assert "in a row, from step 6" in two["always_nan"].output
    assert "train/images/train0.png" in two["always_nan"].output
    assert last(two["always_nan"].run).metadata.step == 5


def test_the_search_finds_what_fits_on_the_smallest_device(two):
    assert "4 per device × 2 devices × 2 accumulated = 16" in two["searched"].output


def test_two_machines_with_no_shared_disk(one_rank, tmp_path):
    """Each node has its own folder, copy of the data and cache. The second resumes with no run folder at all."""

    def on_two_nodes(*arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        launcher = [sys.executable, "-m", "paddle.distributed.launch", "--master", f"127.0.0.1:{port}"]
        launcher += ["--host", "127.0.0.1", "--nnodes", "2", "--nproc_per_node", "1"]
        jobs = [
            start(
                *arguments,
                command=[*launcher, "--rank", str(rank), TRAIN[1]],
                cwd=node,
                env={"LANSEG_CACHE": str(node / "cache"), "GLOO_SOCKET_IFNAME": "lo"},
            )
            for rank, node in enumerate(nodes)
        ]
        return [finish(job) for job in jobs]

    nodes = [tmp_path / "a", tmp_path / "b"]
    for node in nodes:
        write_roads(node / "frames")
    assert "2 CPU ranks" in on_two_nodes(*SAME, "--data", "frames", "--out", "run")[0]
    assert_same_training(nodes[0] / "run", one_rank("same"))
    on_two_nodes("--resume", "--out", "run", "--data", "frames", "--steps", 6)
    assert [row["step"] for row in rows(nodes[0] / "run")] == [1, 2, 3, 4, 5, 6]
    assert not (nodes[1] / "run").exists()
    assert list((nodes[1] / "cache" / "samples").iterdir())


@pytest.mark.gpu
def test_every_visible_gpu_trains_with_no_flag(roads, tmp_path):
    output = train(*TINY, "--data", roads, "--steps", 150, "--out", tmp_path)
    assert "compiled" in output
    assert "turned off" not in output
    assert last(tmp_path).metadata.score > 0.3
