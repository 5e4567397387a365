import json

import numpy as np
import pytest

from lanseg.data.formats.curvelanes import format_lanes
from lanseg.evaluation.metrics.curvelanes import score_files, score_image
from lanseg.system.errors import LansegError
from tests.predict.models import save

OFFICIAL = [
    (4, 5, 5),
    (4, 4, 5),
    (4, 5, 5),
    (4, 4, 5),
    (3, 6, 6),
    (4, 4, 5),
    (5, 4, 4),
    (4, 4, 5),
    (7, 2, 2),
    (5, 3, 4),
    (6, 3, 3),
    (5, 3, 4),
]
"""What Vega's LaneMetricCore counts on `made_up` of each seed, with a canvas of 224×224 and lanes 5 wide."""
LANE = np.array([[300.0, 700], [500, 500], [560, 300]])


def made_up(seed):
    """Curved lanes, of which some leave the frame, and predictions that are off by about the tolerance."""
    random, size = np.random.default_rng(seed), [(2560, 1440), (1570, 660), (1280, 720)][seed % 3]
    truth = []
    for knots in random.integers(2, 8, 9):
        columns = random.uniform(-0.1, 1.1) + np.cumsum(random.normal(0, 0.08, knots))
        truth.append((np.column_stack([columns, np.linspace(1, 0.4, knots)]) * size).round(2))
    predicted = [(lane + random.normal(0, size[0] / 110, 2)).round(2) for lane in truth[seed % 2 :]]
    return truth, predicted, size


def test_the_counts_are_the_official_ones():
    cases = map(made_up, range(12))
    assert [tuple(score_image(truth, size, predicted, size)) for truth, predicted, size in cases] == OFFICIAL


def test_odd_lanes_count():
    size = (1280, 720)
    assert tuple(score_image([LANE[:1]], size, [LANE[:1]], size)) == (0, 1, 1)
    assert tuple(score_image([LANE], size, [np.repeat(LANE, 2, axis=0)], size)) == (1, 0, 0)
    assert tuple(score_image([LANE], size, [LANE / 2], (640, 360))) == (1, 0, 0)


def write(file, lanes, size=None):
    whole = json.loads(format_lanes([lane + 0.5 for lane in lanes], size or (1, 1)))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(whole if size else {"Lines": whole["Lines"]}))


def test_files_pair_by_name_and_the_size_is_the_images_or_the_predictions(tmp_path):
    truth, pred = tmp_path / "valid", tmp_path / "pred"
    for name in "ab":
        write(truth / f"labels/{name}.lines.json", [LANE])
    write(pred / "a.lines.json", [LANE])
    with pytest.raises(LansegError, match="size is not known"):
        score_files(truth, pred)
    write(pred / "a.lines.json", [LANE], (1280, 720))
    scores, notes = score_files(truth, pred)
    assert (scores["tp"], scores["fp"], scores["fn"]) == (1, 0, 1) and "1 of 2 images have no prediction" in notes[0]
    save(truth / "images/a.jpg", np.zeros((720, 1280), np.uint8))
    write(pred / "a.lines.json", [LANE / 2], (640, 360))
    assert score_files(truth, pred).scores == scores


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("other.lines.json", '{"Lines": []}', "for none of the 1"),
        ("a.txt", "", "has no .lines.json file"),
        ("a.lines.json", "[]", "is not"),
        ("a.lines.json", '{"Lines": [], "Shape": {"width": 0, "height": 5}}', "under 1"),
        ("a.lines.json", '{"Lines": [[{"x": "nan", "y": 1}]]}', "coordinate nan"),
    ],
)
def test_predictions_that_do_not_fit_are_refused(tmp_path, name, text, message):
    write(tmp_path / "truth/a.lines.json", [LANE], (1280, 720))
    (tmp_path / "pred").mkdir()
    (tmp_path / "pred" / name).write_text(text)
    with pytest.raises(LansegError, match=message):
        score_files(tmp_path / "truth", tmp_path / "pred")
