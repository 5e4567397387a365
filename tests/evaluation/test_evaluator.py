import dataclasses
import os
import pickle
import shutil

import numpy as np
import psutil
import pytest

from lanseg.config.data import DataConfig
from lanseg.data.formats import open_dataset
from lanseg.evaluation import workers
from lanseg.evaluation.evaluator import Evaluator
from lanseg.evaluation.metrics import lanes
from lanseg.evaluation.score import evaluate
from lanseg.predict.predictor import Predictor
from lanseg.system.builds import Gpu
from lanseg.system.errors import LansegError
from tests.evaluation.frames import LEFT, RIGHT, drawn, labelled
from tests.predict.models import LANE, road, trained_run, write_dataset


@pytest.mark.core
@pytest.mark.slow
def test_the_confusion_matrix_is_the_same_however_samples_are_grouped(tmp_path):
    dataset = open_dataset(DataConfig(path=str(write_dataset(tmp_path, [("train", 1), ("val", 5)]))))
    predictor, evaluator = Predictor(trained_run(), device="cpu"), Evaluator.of(dataset, dataset.val)

    def confusion(samples):
        return evaluator.total(evaluator.map(predictor, samples, evaluator.count)).confusion

    whole, expected = confusion(dataset.val), np.zeros((2, 2), np.int64)
    for image, truth in map(road, range(100, 105)):
        np.add.at(expected, (truth, predictor(image).mask), 1)
    assert np.array_equal(whole, expected) and whole.all()
    for ranks in (2, 8):
        assert np.array_equal(sum(confusion(dataset.val[k::ranks]) for k in range(ranks)), whole)


def test_lanes_are_pooled_across_ranks_and_no_lanes_give_no_score():
    empty = labelled(drawn(), drawn())
    evaluator = Evaluator(empty.dataset, LANE)
    assert evaluator.result([evaluator.count(empty)]).scores["lane_f1"] is None
    ranks = [evaluator.count(labelled(drawn(LEFT, RIGHT), mask)) for mask in (drawn(LEFT, RIGHT), drawn(LEFT))]
    scores = evaluator.result([evaluator.total(pickle.loads(pickle.dumps(ranks)))]).scores
    assert [scores[f"lane_{key}"] for key in ("precision", "recall", "f1")] == [1, 3 / 4, 6 / 7]


@pytest.mark.parametrize("is_whole", [True, False])
def test_true_lanes_are_traced_as_whole_lanes_only_if_the_masks_are(tmp_path, monkeypatch, is_whole):
    dashes = (np.arange(144) // 8 % 2)[:, None].astype(np.uint8)
    dataset = open_dataset(DataConfig(path=str(write_dataset(tmp_path))))
    dataset = dataclasses.replace(dataset, read_label=lambda *_: road(0)[1] * (1 if is_whole else dashes))
    asked, find_lanes = [], lanes.find_lanes
    monkeypatch.setattr(lanes, "find_lanes", lambda *given: asked.append(given[2]) or find_lanes(*given))
    Evaluator.of(dataset, dataset.val).count(labelled(drawn(LEFT), drawn(LEFT)))
    assert asked == [is_whole]


@pytest.fixture
def three_processes(monkeypatch):
    started, start = [], workers.subprocess.Popen
    monkeypatch.setattr(workers, "_START_SECONDS", 1e-9)
    monkeypatch.setattr(workers, "thread_count", lambda: 3)
    monkeypatch.setattr(workers.subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    return started


@pytest.mark.slow
def test_several_processes_give_the_same_scores_and_files(tmp_path, request):
    data = write_dataset(tmp_path / "data", [("train", 1), ("val", 9)])

    def scored():
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        scores = evaluate(trained_run(), data, out=tmp_path / "out")
        return scores, [file.read_bytes() for file in sorted(tmp_path.glob("out/[!.]*"))]

    alone = scored()
    started = request.getfixturevalue("three_processes")
    assert scored() == alone
    assert len([each for each in started if "workers" in each.args[-1]]) == 3


@pytest.mark.slow
def test_an_error_in_a_process_is_reported_and_none_is_left(tmp_path, three_processes):
    data = write_dataset(tmp_path, [("train", 1), ("val", 30)])
    os.truncate(data / "images/val/5.png", 100)  # Its header can be read, so only scoring finds the damage.
    with pytest.raises(LansegError, match=r"5\.png"):
        evaluate(data=data)
    assert three_processes and not any(psutil.pid_exists(each.pid) for each in three_processes)


@pytest.mark.parametrize(
    ("device", "cores", "expected"),
    [("auto", 64, [0, 1, 2] * 4), ("gpu", 6, [0, 1, 2] * 2), ("auto", 2, [0, 1, 2]), ("gpu:1", 2, [1, 1])],
)
def test_every_visible_gpu_gets_processes(monkeypatch, device, cores, expected):
    scorer = workers.Scorer("starter", print, {"device": "cpu"})
    scorer._options["device"], scorer.predictor.backends[0].on_gpu = device, True
    monkeypatch.setattr(workers, "nvidia_gpus", lambda: [Gpu("H100", 80 << 30, 9.0)] * 3)
    monkeypatch.setattr(workers, "thread_count", lambda: cores)
    monkeypatch.setattr(workers, "_room_for_processes", lambda: 100)
    assert scorer._devices() == [f"gpu:{number}" for number in expected]
