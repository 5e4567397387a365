import os
import shutil
from pathlib import Path

import pytest

from lanseg.system.errors import LansegError
from lanseg.system.results import OutFolder, Results
from tests.data.files import checked, everything, opened, photo, save, stripes, write_pairs

RELEASED_RUN = Path(__file__).parents[2] / "formats/v1/run"


@pytest.mark.parametrize(("label", "content"), [("masks/{}.png", stripes(1)), ("labels/{}.txt", "0 0 0 1 0 1 1")])
@pytest.mark.parametrize("out", ["run", "runs/lanelite-1", "images/run"])
def test_a_run_inside_the_data_changes_nothing(tmp_path, label, content, out):
    before = opened(write_pairs(tmp_path, [content] * 5, mask=label))
    shutil.copytree(RELEASED_RUN, tmp_path / out, ignore=shutil.ignore_patterns("*.safetensors"))
    save(tmp_path / out / "val.txt", "images/0.jpg\nimages/1.jpg\n")
    save(tmp_path / out / "previews/step-1.jpg", photo())
    after = opened(tmp_path)
    assert (after.train, after.val, after.notes) == (before.train, before.val, before.notes)
    assert f"{out}/previews/step-1.jpg" in after.skipped["files that lanseg wrote"]


def test_another_trainers_files_do_not_hide_the_data(tmp_path):
    save(write_pairs(tmp_path, [stripes(1)] * 2) / "config.yaml", "lr: 0.1")
    save(tmp_path / "metrics.jsonl", "{}")
    assert len(everything(opened(tmp_path))) == 2


def test_predicted_masks_are_no_labels_until_they_are_edited(tmp_path):
    write_pairs(tmp_path, [stripes(1)] * 3)
    for file in sorted((tmp_path / "masks").iterdir()):
        Results(tmp_path).record(file, file)
    with pytest.raises(LansegError, match=r"lanseg's own results are not read as data: masks/0\.png"):
        opened(tmp_path)
    save(tmp_path / "masks/1.png", stripes(1, 1))
    assert [bool(sample.label) for sample in everything(opened(tmp_path))] == [False, True, False]


def test_a_list_finds_files_whose_names_were_unpacked_as_gbk(tmp_path):
    name = os.fsdecode("白色实线".encode("gbk"))
    write_pairs(tmp_path, [stripes(1)], f"images/{name}{{}}.jpg", f"masks/{name}{{}}.png")
    save(tmp_path / "train.txt", "images/白色实线0.jpg masks/白色实线0.png".encode("gbk"))
    assert checked(tmp_path)[0].train[0].name == f"images/{name}0.jpg"


def test_a_review_beside_the_data_does_not_rename_its_samples(tmp_path):
    write_pairs(tmp_path / "unpacked", [stripes(1)] * 3)
    before = opened(tmp_path)
    OutFolder(tmp_path / "review", ["images.csv"]).write(["name,score"])
    after = opened(tmp_path)
    assert after.train == before.train and after.skipped == {"files that lanseg wrote": ["review/images.csv"]}
