"""The number of devices does not change the mathematics."""

import json
import socket
import sys

import numpy as np
import pytest

from tests.training.runs import ROOT, TINY, TRAIN, fault, finish, flat, last, rows, start, train, write_roads

# SGD, because Adam magnifies rounding wherever a gradient is nearly zero.
SAME = [*TINY, "--norm", "group", "--batch-size", 24, "--steps", 4, "--lr", 0.05, "--set", "optimizer.name=sgd"]


@pytest.fixture(scope="module")
def one_rank(roads, tmp_path_factory):
    run = tmp_path_factory.mktemp("one") / "run"
    train(*SAME, "--data", roads, "--devices", "cpu", "--set", "train.batch_per_device=24", "--out", run)
    return run


def assert_same_training(run, reference):
    ours, theirs = last(run), last(reference)
    assert np.abs(flat(ours.weights) - flat(theirs.weights)).max() < 2e-5
    # The momentum is made of gradients alone, so it cannot agree merely because the weights started equal.
    momentum = [flat({k: v for k, v in each.state.items() if k.startswith("momentum/")}) for each in (ours, theirs)]
    assert np.linalg.norm(momentum[0] - momentum[1]) < 2e-3 * np.linalg.norm(momentum[1])
    assert [row["loss"] for row in rows(run)] == pytest.approx([row["loss"] for row in rows(reference)], rel=1e-4)


@pytest.mark.parametrize(
    ("ranks", "per_device", "arithmetic"),
    [
        pytest.param(2, 4, "4 per device × 2 devices × 3 accumulated = 24", marks=pytest.mark.core),
        (3, 8, "8 per device × 3 devices × 1 accumulated = 24"),
        (1, 5, "4 per device × 1 device × 6 accumulated = 24"),
        (8, 3, "3 per device × 8 devices × 1 accumulated = 24"),
    ],
)
def test_any_split_of_the_batch_gives_the_same_weights(roads, one_rank, tmp_path, ranks, per_device, arithmetic):
    output = train(
        *SAME, "--data", roads, "--devices", f"cpu:{ranks}", "--batch-per-device", per_device, "--out", tmp_path
    )
    assert arithmetic in output
    assert_same_training(tmp_path, one_rank)


@pytest.fixture(scope="module")
def learnt(roads, tmp_path_factory):
    run = tmp_path_factory.mktemp("learnt") / "run"
    train(*TINY, "--data", roads, "--norm", "group", "--steps", 80, "--devices", "cpu", "--out", run)
    return run


@pytest.mark.parametrize("ranks", [pytest.param(2, marks=pytest.mark.core), 3, 8])
def test_five_images_score_the_same_on_any_number_of_ranks(roads, learnt, tmp_path, ranks):
    # A rate this small leaves every weight as it is.
    unchanged = ["--weights", learnt / "last", "--steps", 1, "--lr", 1e-30]
    train(*TINY, *unchanged, "--data", roads, "--devices", f"cpu:{ranks}", "--out", tmp_path)
    expected = rows(learnt)[-1]["val"]
    assert 0.3 < expected["foreground_miou"] < 1
    assert rows(tmp_path)[-1]["val"] == expected


def test_eval_gives_the_score_of_validation(roads, learnt):
    command = [sys.executable, str(ROOT / "tools" / "eval.py")]
    output = train("--weights", learnt / "last", "--data", roads, "--json", command=command)
    assert json.loads(output.splitlines()[-1])["iou"] == rows(learnt)[-1]["val"]["iou"]


@pytest.mark.core
def test_compiled_ranks_match_eager_ones_with_batch_norm(roads, tmp_path):
    common = [*SAME, "--norm", "batch", "--data", roads, "--devices", "cpu:2"]
    assert "2 CPU ranks, eager" in train(*common, "--out", tmp_path / "eager")
    assert "2 CPU ranks, compiled" in train(*common, "--compile", "--out", tmp_path / "compiled")
    assert_same_training(tmp_path / "compiled", tmp_path / "eager")
    means = [value for name, value in last(tmp_path / "compiled").weights.items() if name.endswith("_mean")]
    assert all(value.any() for value in means)


def test_all_ranks_drop_the_one_choice_that_fails_on_one_of_them(roads, one_rank, tmp_path):
    broken = fault(tmp_path / "fault", 1, "paddle.jit.to_static = None")
    choices = ["--compile", "--set", "train.layout=nhwc"]
    output = train(*SAME, *choices, "--data", roads, "--devices", "cpu:2", "--out", tmp_path / "run", env=broken)
    assert "2 CPU ranks, eager, NHWC" in output
    assert "Compiling is left out on all ranks, because it failed on rank 1: TypeError" in " ".join(output.split())
    assert_same_training(tmp_path / "run", one_rank)


@pytest.mark.core
def test_our_synchronised_batch_norm_makes_two_ranks_one(roads, tmp_path):
    common = [*SAME, "--norm", "batch", "--data", roads, "--batch-per-device", 24]
    train(*common, "--devices", "cpu", "--out", tmp_path / "one")
    choices = ["--set", "train.sync_norm=true", "--set", "train.layout=nhwc", "--compile"]
    output = " ".join(train(*common, *choices, "--devices", "cpu:2", "--out", tmp_path / "two").split())
    assert "Compiling is left out: here batch norm" in output
    assert "2 CPU ranks, eager, NHWC, synchronised batch norm" in output
    assert_same_training(tmp_path / "two", tmp_path / "one")


def test_trials_leave_no_trace(roads, tmp_path):
    skipped = fault(tmp_path / "fault", 0, "TrainStep.trial = lambda *_: None")
    common = [*TINY, "--data", roads, "--devices", "cpu", "--steps", 2]
    train(*common, "--out", tmp_path / "with")
    train(*common, "--out", tmp_path / "without", env=skipped)
    assert np.array_equal(flat(last(tmp_path / "with").state), flat(last(tmp_path / "without").state))


@pytest.mark.core
def test_deeplab_trains_with_one_image_a_rank(tmp_path):
    data = write_roads(tmp_path / "data", train=5, val=1)
    model = ["--model", "deeplabv3p", "--no-pretrained", "--size", "64x32"]
    train(
        *model, "--data", data, "--devices", "cpu:2", "--batch-per-device", 1, "--steps", 12, "--out", tmp_path / "run"
    )
    losses = [row["loss"] for row in rows(tmp_path / "run")]
    assert np.mean(losses[-3:]) < 0.95 * np.mean(losses[:3])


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
    assert_same_training(nodes[0] / "run", one_rank)
    on_two_nodes("--resume", "--out", "run", "--data", "frames", "--steps", 6)
    assert [row["step"] for row in rows(nodes[0] / "run")] == [1, 2, 3, 4, 5, 6]
    assert not (nodes[1] / "run").exists()
    assert list((nodes[1] / "cache" / "samples").iterdir())


@pytest.mark.gpu
def test_every_visible_card_trains_with_no_flag(roads, tmp_path):
    output = train(*TINY, "--data", roads, "--steps", 150, "--out", tmp_path)
    assert "compiled" in output
    assert "left out" not in output
    assert last(tmp_path).card.score > 0.3
