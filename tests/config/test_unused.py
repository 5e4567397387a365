import pytest

from lanseg.config.load import dump_config, recipes
from lanseg.config.request import Request
from lanseg.config.unused import warn_unused_in_reading, warn_unused_in_training

VIEW = "geometry.birds_eye={source: [[4,1],[6,1],[0,9],[9,9]], target: [[0,0],[1,0],[0,1],[1,1]]}"


@pytest.fixture
def warnings_of(capsys):
    def train(*assignments, recipe=None, context=None, **flags):
        request = Request(recipe, {"data": "roads", **flags}, assignments)
        warn_unused_in_training(request, request(), **{"on_gpu": False, **(context or {})})
        printed = capsys.readouterr()
        assert printed.out == ""
        return printed.err

    return train


@pytest.mark.parametrize(
    ("setting", "where_idle", "where_read"),
    [
        ("loss.0.gamma=2", [], ["loss.0.name=focal"]),
        ("loss.1.alpha=0.5", [], ["loss.1.name=tversky"]),
        ("loss.1.beta=0.5", [], ["loss.1.name=tversky"]),
        ("loss.0.keep=0.5", [], ["loss.0.name=hard_pixels"]),
        ("optimizer.cycles=3", [], ["optimizer.schedule=cyclic"]),
        ("optimizer.floor=0.1", ["optimizer.schedule=constant"], []),
        ("optimizer.hold=0.1", ["optimizer.schedule=constant"], []),
        ("optimizer.muon_rows=64", ["optimizer.name=adamw"], ["optimizer.name=muon"]),
        ("optimizer.beta2=0.9", ["optimizer.name=sgd"], ["optimizer.name=adamw"]),
        ("train.sync_norm=true", ["model.norm=group"], []),
        ("model.norm=group", ["model.name=my.nets:small"], []),
        ("optimizer.encoder_lr_scale=2", ["model.name=lanelite"], ["model.encoder=resnet18"]),
        ("geometry.crop_bottom=40", [VIEW], []),
        ("geometry.crop_top=40", [VIEW], []),
        ("augment.flip=0.5", ["train.overfit=2"], []),
        ("model.pretrained=r18.safetensors", ["train.weights=run"], []),
        ("stages.0.share=2", ["stages=[{size: 32x32}]"], ["stages=[{size: 32x32}, {size: 64x64}]"]),
        ("stages.0.batch_size=2", ["stages=[{size: 32x32}]", "train.batch_size=4"], ["stages=[{size: 32x32}]"]),
    ],
)
def test_a_setting_is_named_only_where_it_is_idle(warnings_of, setting, where_idle, where_read):
    assert f"warning: {setting.partition('=')[0]} has no effect: " in warnings_of(*where_idle, setting)
    assert warnings_of(*where_idle) == warnings_of(*where_read, setting) == ""


def test_a_flag_is_named_as_it_was_typed(warnings_of):
    assert "--crop-top (geometry.crop_top) has no" in warnings_of(VIEW, crop_top="40")
    assert "--no-pretrained (model.pretrained) has no" in warnings_of(weights="run", pretrained=False)


def test_a_value_that_the_same_command_replaces(warnings_of, tmp_path):
    assert "train.seed=2 replaces its value 1" in warnings_of("train.seed=1", "train.seed=2")
    assert "--steps (train.steps) has no effect" in warnings_of("train.epochs=2", steps=5)
    (file := tmp_path / "mine.yaml").write_text("train: {seed: 1, steps: 4}")
    assert warnings_of("train.seed=2", recipe=file, seed=2, epochs=3) == ""
    file.write_text("train: {seed: 1}\ntrain.seed: 2")
    assert "replaces its value 1" in warnings_of(recipe=file)


def test_what_the_caller_knows(warnings_of, tmp_path):
    masks = {"also": {"data.line_width": "the labels are masks", "data.colors": "the masks are grey"}}
    expected = "warning: data.line_width has no effect: the labels are masks.\n"
    assert warnings_of("data.line_width=8", context=masks) == expected
    assert "train.amp" in warnings_of("train.amp=true")
    assert warnings_of("train.amp=false") == warnings_of("train.amp=true", context={"on_gpu": True}) == ""
    resumed = {"resumed": tmp_path}
    assert "--weights (train.weights) has no effect" in warnings_of(weights="other", context=resumed)
    assert warnings_of(weights=str(tmp_path / "checkpoints" / "2"), context=resumed) == ""


def test_a_runs_own_config_is_quiet_and_an_edited_copy_is_not(warnings_of, tmp_path, capsys):
    (tmp_path / "val.txt").touch()
    (own := tmp_path / "config.yaml").write_text(dump_config(Request(None, {}, ["loss.0.gamma=3"])()))
    begun = Request(None, {"weights": "run", "pretrained": False, "crop_top": 0, "overfit": 2}, [VIEW])()
    (copy := tmp_path / "copy.yaml").write_text(dump_config(begun))
    for file in (own, copy):
        warn_unused_in_reading(Request(file), "eval")
        assert capsys.readouterr().err == warnings_of(recipe=file) == ""
    copy.write_text(copy.read_text().replace("cycles: 1", "cycles: 4"))
    assert "optimizer.cycles" in warnings_of(recipe=copy)


@pytest.mark.parametrize("name", recipes())
def test_a_recipe_has_no_idle_setting(warnings_of, capsys, name):
    warn_unused_in_reading(Request(name), "eval")
    assert capsys.readouterr().err == warnings_of(recipe=name) == ""


def test_a_verb_that_does_not_train_names_the_settings_of_training(capsys):
    keys = ["geometry.size", "optimizer.lr", "model.name", "train.steps", "augment.flip", "loss.0.weight", "data.cache"]
    values = ["64x64", 1, "unet", 1, 0, 2, "false"]
    request = Request(None, {"data": "roads"}, ["data.line_width=3", *map("{}={}".format, keys, values)])
    for verb, named in (("eval", keys), ("check", keys[1:])):
        warn_unused_in_reading(request, verb)
        assert capsys.readouterr().err.startswith(f"warning: each of {', '.join(named)} has no effect")
