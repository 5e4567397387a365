from pathlib import Path

import pytest

from lanseg.config.load import dump_config, load_config
from lanseg.training.plan.batch import OptimizerPlan, settle_loss, settle_optimizer
from lanseg.training.plan.schedule import Progress, Schedule

RELEASED = Path(__file__).parents[2] / "formats" / "v1" / "run" / "config.yaml"
UNTUNED = {"momentum": 0.9, "beta2": 0.999, "encoder_lr_scale": 1, "head_lr_scale": 1, "muon_rows": None, "hold": 0}


def settled(*assignments, file=None):
    config = load_config(file, assignments=assignments)
    return settle_optimizer(config.optimizer, config.model)


def test_the_tuned_recipe_fills_in_only_what_was_left_open():
    default, mine = settled(), settled("optimizer.momentum=0.9", "optimizer.muon_rows=null")
    assert (default.name, default.reference_batch) == ("muon", 8)
    assert all(getattr(default, key) != value for key, value in UNTUNED.items())
    assert mine == default.replace(momentum=0.9, muon_rows=None)


@pytest.mark.parametrize(
    ("setting", "name", "lr"),
    [
        ("optimizer.name=adamw", "adamw", 5e-3),
        ("optimizer.name=muon", "muon", 2e-2),
        ("optimizer.lr=0.001", "adamw", 1e-3),
        ("model.pretrained=false", "adamw", 1e-3),
        ("model.encoder=xception65", "adamw", 1e-3),
        ("model.name=lanelite", "muon", 1.5e-2),
    ],
)
def test_what_it_was_not_tuned_for_keeps_the_plain_recipe(setting, name, lr):
    optimizer = settled(setting)
    assert (optimizer.name, optimizer.lr, optimizer.warmup) == (name, pytest.approx(lr), 0.03)
    assert optimizer.model_dump(include=set(UNTUNED)) == UNTUNED


@pytest.mark.parametrize(
    ("setting", "second"),
    [
        ("optimizer.momentum=0.9", "tversky"),
        ("loss.1.weight=2", "dice"),
        ("optimizer.lr=0.001", "dice"),
        ("optimizer.name=adamw", "dice"),
        ("model.pretrained=false", "dice"),
        ("model.name=lanelite", "dice"),
    ],
)
def test_the_recipes_loss_goes_with_its_optimizer(setting, second):
    config = load_config(assignments=[setting])
    assert [term.name for term in settle_loss(config, config.model)] == ["cross_entropy", second]


def test_a_stored_config_keeps_its_own_recipe(tmp_path):
    released = settled("model.name=deeplabv3p", "model.pretrained=true", file=RELEASED)
    assert released.model_dump(include=set(UNTUNED)) == UNTUNED
    assert OptimizerPlan.of(released) == OptimizerPlan.of(load_config(RELEASED).optimizer)
    (file := tmp_path / "config.yaml").write_text(dump_config(load_config().replace(optimizer=settled())))
    assert settled(file=file) == settled()


def test_the_rate_is_held_and_then_falls_over_what_is_left():
    config = load_config(assignments=["train.steps=100", "optimizer.hold=0.4", "optimizer.schedule=cosine"])
    factors = [Schedule.of(config, 40).lr_factor(Progress(step=step), 4) for step in (10, 40, 70, 99)]
    assert factors == pytest.approx([1, 1, 0.5, 0], abs=1e-3)
