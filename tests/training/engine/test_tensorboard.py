import struct
import sys

import pytest

from lanseg.system.errors import LansegError
from lanseg.training.engine.recorder import TensorBoardLog
from tests.training.runs import TINY, fit


def events(run):
    """A record is its length, a checksum, the event and another checksum."""
    from tensorboardX.proto.event_pb2 import Event

    (file,) = (run / "tensorboard").iterdir()
    data = file.read_bytes()
    while data:
        (length,) = struct.unpack_from("<Q", data)
        yield Event.FromString(data[12 : 12 + length])
        data = data[16 + length :]


def test_rows_become_scalars_and_a_resume_hides_the_steps_taken_again(tmp_path):
    pytest.importorskip("tensorboardX")
    log = TensorBoardLog(tmp_path, first_step=7)
    log.write({"step": 7, "loss": 1.5, "lr": 0.25, "train_iou": 0.125})
    log.write({"step": 8, "loss": None, "lr": 0.25})
    log.write({"step": 8, "val": {"miou": 0.5, "foreground_miou": 0.0, "iou": {"lane": 0.75, "absent": None}}})
    log.close()
    written = list(events(tmp_path))
    assert {(event.step, value.tag): value.simple_value for event in written for value in event.summary.value} == {
        (7, "train/loss"): 1.5,
        (7, "train/lr"): 0.25,
        (7, "train/iou"): 0.125,
        (8, "train/lr"): 0.25,
        (8, "val/miou"): 0.5,
        (8, "val/foreground_miou"): 0.0,
        (8, "val_iou/lane"): 0.75,
    }
    assert [event.step for event in written if event.HasField("session_log")] == [7]


def test_without_the_library_the_error_says_what_to_install(roads, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(LansegError, match="pip install tensorboardX"):
        fit(*TINY, "--data", roads, "--set", "train.tensorboard=true", "--out", tmp_path)
