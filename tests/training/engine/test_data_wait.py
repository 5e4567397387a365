import pytest

from lanseg.training.engine import feed as data_wait
from lanseg.training.engine.feed import Reading, WaitNotice, WaitTimer

WELL_SET = Reading(on_gpu=True, pipeline="device", cache=True, workers=4, best_workers=4, cores=4)


def notices(reading, *stretches):
    """Each stretch is its seconds, the share of them spent waiting, and whether it is in the first pass."""
    notice = WaitNotice(reading)
    told = (notice.add(share, 1, first) for seconds, share, first in stretches for _ in range(seconds))
    return [each for each in told if each]


def test_a_wait_counts_only_once_the_card_is_idle(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(data_wait.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(data_wait, "mark_queue", lambda gpu: lambda: now[0] > 7)
    timer = WaitTimer(0)
    timer.start()
    for _ in range(10):
        now[0] += 1
        timer.look()
    assert (timer.lap(), timer.lap()) == (3, 0)


def test_a_tenth_is_the_limit_and_it_is_said_once():
    assert not notices(WELL_SET, (200, 0.09, False))
    (notice,) = notices(WELL_SET, (90, 0.0, False), (200, 0.12, False))
    assert "12%" in notice


def test_the_first_pass_is_judged_apart():
    assert not notices(WELL_SET, (20, 0.9, True), (200, 0.02, False))
    first, later = notices(WELL_SET, (70, 0.9, True), (70, 0.3, False))
    assert "first pass" in first
    assert "first pass" not in later


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"pipeline": "host"}, "with --set data.pipeline=device."),
        ({"cache": False, "workers": 1}, "with --set data.cache=true --set data.workers=4."),
        ({"workers": 16}, "with --set data.workers=4."),
        ({}, "each card more CPU cores than its 4"),
        ({"pipeline": "host", "on_gpu": False}, "each rank more CPU cores"),
    ],
)
def test_the_notice_names_what_would_help(change, advice):
    assert advice in notices(WELL_SET._replace(**change), (30, 0.5, False))[0]
