"""Each recipe, scaled down, from a generated competition folder to a scored submission."""

import contextlib
import dataclasses
import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from lanseg.checkpoint import find_checkpoint, read_checkpoint, write_checkpoint
from lanseg.cli import main
from lanseg.config.load import load_config
from lanseg.data.labels.schemes import SCHEMES, SCORED_IDS
from lanseg.geometry import Geometry
from lanseg.scenes import render_scene, write_competition
from tests.models.samples import shallow_xception
from tests.training.runs import fit

FRAME = (3384, 1710)
TEST_SEED = 6


def lanseg(*arguments):
    with contextlib.redirect_stdout(output := io.StringIO()):
        assert main(list(map(str, arguments))) == 0
    return output.getvalue()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The archives unpacked under data/, and the organisers' label for the one test frame in truth/."""
    folder = tmp_path_factory.mktemp("project")
    write_competition(folder / "data", records=2, frames=1, test_frames=1)
    (frame,) = (folder / "data" / "TestSet" / "ColorImage").iterdir()
    (folder / "truth").mkdir()
    Image.fromarray(render_scene(TEST_SEED, FRAME)[1]).save(folder / "truth" / f"{frame.stem}_bin.png")
    return folder


def marking_everywhere(run, number):
    """Three steps leave a network that sees only background. This copy of it gives every pixel that class."""
    checkpoint = read_checkpoint(find_checkpoint(run))
    bias = np.full_like(checkpoint.weights["classifier.bias"], -1e4)
    bias[number] = 0
    file = run.with_name(f"{run.name}-marking") / "model.safetensors"
    write_checkpoint(file, dataclasses.replace(checkpoint, weights={**checkpoint.weights, "classifier.bias": bias}))
    return file


@pytest.fixture
def shallow():
    with shallow_xception():
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("shallow")
@pytest.mark.parametrize(
    ("recipe", "network", "scheme", "size"),
    [
        ("baidu_4th", "deeplabv3p_ours", "baidu9", (64, 64)),
        ("baidu_1st", "unet_base", "baidu8", (192, 64)),
        ("apolloscape", "deeplabv3p", "apolloscape", (96, 32)),
    ],
)
def test_a_recipe_goes_from_the_archives_to_a_scored_submission(project, recipe, network, scheme, size, monkeypatch):
    monkeypatch.chdir(project)
    scaled = ["--steps", 3, "--size", "{}x{}".format(*size), "--batch-size", 2, "--no-pretrained"]
    fit("--config", recipe, "--out", recipe, *scaled)
    metadata = read_checkpoint(find_checkpoint(project / recipe)).metadata
    assert (metadata.config.model.name, metadata.classes, metadata.geometry.size) == (
        network,
        SCHEMES[scheme].classes,
        size,
    )
    assert metadata.step == 3

    out = project / f"{recipe}-out"
    (label,) = (project / "truth").iterdir()
    truth, ids = np.asarray(Image.open(label)), metadata.classes.submission_ids
    commonest = max(set(ids[1:]) & set(SCORED_IDS), key=lambda raw: np.count_nonzero(truth == raw))
    weights = marking_everywhere(project / recipe, ids.index(commonest))
    lanseg("infer", "data/TestSet", "--weights", weights, "--out", out, "--format", "apollo")
    (submission,) = out.glob("*.zip")
    with zipfile.ZipFile(submission) as archive:
        assert archive.namelist() == [label.name.replace("_bin", "")]
        predicted = np.asarray(Image.open(io.BytesIO(archive.read(archive.namelist()[0]))))
    assert predicted.shape == FRAME[::-1]
    (mask,) = (out / "masks").rglob("*.png")
    assert np.array_equal(predicted, np.array(metadata.classes.submission_ids)[np.asarray(Image.open(mask))])
    assert predicted[-20, FRAME[0] // 2] == commonest
    assert not predicted[: metadata.geometry.first_row(FRAME)].any()

    scores = json.loads(lanseg("eval", "--format", "apollo", "--truth", "truth", "--pred", submission, "--json"))
    counted = np.isin(truth, SCORED_IDS)
    pairs = [(truth[counted] == raw, predicted[counted] == raw) for raw in SCORED_IDS]
    assert (truth[predicted == commonest] == commonest).any()
    assert scores["miou"] == pytest.approx(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs if (a | b).any()]))


def test_the_4th_place_view_is_the_published_one():
    config = load_config("baidu_4th")
    view = config.geometry
    matrix = Geometry(size=(4000, 4000), frame=view.frame, birds_eye=view.birds_eye).matrix(FRAME)
    landed = np.array([(800, 730, 1), (2583, 730, 1), (0, 1709, 1), (3383, 1709, 1)]) @ matrix.T
    expected = [(0, 0), (3999, 0), (1300, 3999), (2700, 3999)]
    np.testing.assert_allclose(landed[:, :2] / landed[:, 2:], expected, atol=0.01)
    assert view.size == (1024, 1024)
    assert (config.optimizer.lr, config.train.samples, config.train.save_every) == (1e-4, 150_000, 1000)


def test_the_winner_grows_through_three_sizes_with_a_cyclic_rate():
    config = load_config("baidu_1st")
    assert [stage.size for stage in config.stages] == [(768, 256), (1024, 384), (1536, 512)]
    assert (config.geometry.crop_top, config.data.exclude, config.optimizer.schedule) == (690, ["road03"], "cyclic")
    assert (config.optimizer.lr, config.optimizer.lr * config.optimizer.floor) == pytest.approx((1e-3, 1e-4))
    assert [(term.name, term.start > 0) for term in config.loss] == [("bce", False), ("dice", True)]
