"""A network's recipe gives the defaults, and a setting changes only the key that it names."""

from pathlib import Path

import pytest

from lanseg.config.load import dump_config, leaves, load_config, recipes
from lanseg.config.request import Request
from lanseg.system.errors import LansegError
from lanseg.training.plan.batch import resolve_optimizer
from lanseg.training.plan.schedule import Progress, Schedule
from lanseg.training.plan.start import new_run_config
from tests.training.runs import planned

FORMATS = Path(__file__).parents[2] / "formats"
VIEW = "geometry.birds_eye={source: [[4,1],[6,1],[0,9],[9,9]], target: [[0,0],[1,0],[0,1],[1,1]]}"


def keys_of(config):
    return dict(leaf for section in config.model_dump(mode="json").items() for leaf in leaves(*section))


def resolved(*assignments, file=None, **flags):
    config = new_run_config(Request(file, flags, assignments))
    return keys_of(config.replace(optimizer=resolve_optimizer(config.optimizer, config.model)))


def changed(before, after):
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def test_deeplab_has_its_recipe():
    keys = resolved()
    assert (keys["optimizer.name"], keys["optimizer.lr"], keys["optimizer.hold"]) == ("muon", 0.028, 0.3)
    assert (keys["loss.1.name"], keys["loss.1.alpha"]) == ("tversky", 0.4)


@pytest.mark.parametrize(
    ("setting", "also"),
    [
        ("optimizer.lr=0.01", {"optimizer.reference_batch"}),
        # A learning rate and a weight decay mean something else to each optimizer.
        ("optimizer.name=adamw", {"optimizer.lr"}),
        ("optimizer.name=sgd", {"optimizer.lr", "optimizer.weight_decay"}),
        ("optimizer.momentum=0.9", set()),
        ("optimizer.muon_rows=null", set()),
        ("loss.0.class_weights=auto", set()),
        ("loss.1.weight=2", set()),
        ("loss.1.alpha=0.5", set()),
        ("loss.1.name=dice", set()),
        # Random weights are smaller than ImageNet's, so they take smaller steps.
        ("model.pretrained=false", {"optimizer.lr"}),
        ("model.encoder=resnet50", set()),
        ("model.norm=group", set()),
    ],
)
def test_a_setting_changes_only_its_own_key(setting, also):
    assert changed(resolved(), resolved(setting)) == {setting.partition("=")[0], *also}


def test_naming_the_default_changes_nothing():
    assert resolved("optimizer.name=muon") == resolved()


def test_a_flag_over_a_file_changes_only_what_it_names(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("model: {encoder: resnet34}\noptimizer: {lr: 1, reference_batch: 8}\ntrain: {batch_size: 8}")
    plain = resolved(file=file)
    assert changed(plain, resolved(file=file, lr=0.5)) == {"optimizer.lr", "optimizer.reference_batch"}
    assert changed(plain, resolved(file=file, batch_per_device="2")) == {"train.batch_per_device"}
    assert [resolved(file=file, model=name)["model.encoder"] for name in ("pannet", "unet")] == ["resnet34", None]


def test_overfitting_turns_off_the_augmentation_that_was_not_asked_for():
    keys = resolved("augment.flip=0.5", overfit=2)
    assert {key for key, value in keys.items() if key.startswith("augment.") and value} == {"augment.flip"}


@pytest.mark.parametrize(("flag", "key"), [(["--size", "96x48"], "size"), (["--crop-top", 4], "crop_top")])
def test_fine_tuning_keeps_the_rest_of_the_view(roads, tmp_path, flag, key):
    def view(*flags):
        start = ["--weights", FORMATS / "v2" / "run", "--data", roads, "--devices", "cpu"]
        with planned(*start, *flags, "--out", tmp_path / str(len(flags))) as plan:
            return dict(plan.metadata.geometry)

    assert view()["crop_bottom"] and changed(view(), view(*flag)) == {key}


@pytest.mark.parametrize(
    ("setting", "where_not", "where_it_applies"),
    [
        ("loss.0.gamma=3", [], ["loss.0.name=focal"]),
        ("loss.0.alpha=0.5", [], ["loss.0.name=tversky"]),
        ("loss.1.beta=0.5", ["model.name=unet"], []),
        ("loss.0.keep=0.5", [], ["loss.0.name=ohem"]),
        ("loss.0.class_weights=auto", ["loss.0.name=mine:loss"], []),
        ("optimizer.cycles=3", [], ["optimizer.schedule=cyclic"]),
        ("optimizer.floor=0.1", ["optimizer.schedule=constant"], []),
        ("optimizer.hold=0.1", ["optimizer.schedule=constant"], []),
        ("optimizer.muon_rows=64", ["model.name=unet"], []),
        ("optimizer.beta2=0.9", ["optimizer.name=sgd"], []),
        ("geometry.crop_bottom=40", [VIEW], []),
        ("geometry.crop_top=40", [VIEW], []),
    ],
)
def test_a_key_that_does_not_apply_is_refused(setting, where_not, where_it_applies):
    with pytest.raises(LansegError, match=f"{setting.partition('=')[0]} applies only if"):
        resolved(*where_not, setting)
    assert resolved(*where_not) != resolved(*where_it_applies, setting)


@pytest.mark.parametrize("name", recipes())
def test_every_recipe_applies_and_a_flag_may_leave_its_keys_unused(name):
    assert resolved("optimizer.schedule=constant", file=name) != resolved("optimizer.schedule=poly", file=name)
    assert resolved(file=name)["model.name"] == load_config(name).model.name


@pytest.mark.parametrize("name", ["apolloscape", "baidu_1st"])
def test_a_recipe_with_its_own_optimizer_takes_none_of_deeplabs(name):
    keys, plain = resolved(file=name, model="deeplabv3p"), resolved(file=name, model="unet")
    assert changed(keys, plain) <= {"model.name", "model.encoder", "optimizer.muon_rows"}


def test_a_runs_config_repeats_its_own_recipe(tmp_path):
    old = resolved(file=FORMATS / "v1" / "run" / "config.yaml", model="deeplabv3p")
    assert [old[f"optimizer.{key}"] for key in ("beta2", "encoder_lr_scale", "muon_rows", "hold")] == [
        0.999,
        1,
        None,
        0,
    ]
    config = new_run_config(Request(assignments=["optimizer.name=sgd"]))
    (file := tmp_path / "config.yaml").write_text(dump_config(config))
    assert new_run_config(Request(file)) == config


def test_the_learning_rate_is_held_and_then_falls_over_what_is_left():
    config = load_config(assignments=["train.steps=100", "optimizer.hold=0.4", "optimizer.schedule=cosine"])
    factors = [Schedule.of(config, 40).lr_factor(Progress(step=step), 4) for step in (10, 40, 70, 99)]
    assert factors == pytest.approx([1, 1, 0.5, 0], abs=1e-3)
