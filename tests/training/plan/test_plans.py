"""The arithmetic of batches, rates and memory."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.config.load import load_config
from lanseg.config.schema import OptimizerConfig
from lanseg.system.errors import LansegError
from lanseg.training.engine.memory import largest_batch
from lanseg.training.plan.batch import peak_lr, plan_batch, refuse_uneven, stages_of, with_batch_and_length
from lanseg.training.plan.devices import Devices
from lanseg.training.plan.schedule import Progress, Schedule


@given(st.integers(1, 9), st.integers(1, 30), st.integers(1, 40), st.integers(0, 999))
def test_the_ranks_read_each_position_of_a_step_once(ranks, share, capacity, first):
    plan = plan_batch(ranks * share, ranks, capacity)
    read = [position for rank in range(ranks) for group in plan.positions(first, rank) for position in group]
    assert sorted(read) == list(range(first, first + ranks * share))
    assert plan.per_device <= capacity


def test_a_batch_that_does_not_divide_gets_the_nearest_that_do():
    with pytest.raises(LansegError, match="--batch-size 8 or 12, or use 2 devices"):
        refuse_uneven(10, 4, resumed=False)


@pytest.mark.parametrize(("name", "reference", "rate"), [("adamw", 8, 0.2), ("sgd", 8, 0.4), ("sgd", None, 0.1)])
def test_the_rate_follows_the_batch(name, reference, rate):
    assert peak_lr(OptimizerConfig(name=name, lr=0.1, reference_batch=reference), 32)[0] == pytest.approx(rate)


def factors(*settings, batch=4, steps=100):
    schedule = Schedule.of(load_config(assignments=["optimizer.warmup=0.1", *settings]), epoch_length=40)
    return [schedule.lr_factor(Progress(step=step, samples=step * batch), batch) for step in range(steps)]


@pytest.mark.parametrize(("name", "halfway"), [("poly", 0.5**0.9), ("cosine", 0.5), ("constant", 1)])
def test_warm_up_then_decay(name, halfway):
    curve = factors("train.steps=100", f"optimizer.schedule={name}")
    assert (curve[0], curve[50]) == pytest.approx((0.1, halfway))
    assert min(curve) > 0


def test_the_schedule_counts_samples():
    small, large = factors("train.epochs=10"), factors("train.epochs=10", batch=8, steps=50)
    assert small[20::2] == pytest.approx(large[10:])


def test_a_cyclic_rate_goes_between_its_bounds_and_ends_low():
    curve = factors("train.steps=100", "optimizer.schedule=cyclic", "optimizer.cycles=3", "optimizer.floor=0.1")
    assert [curve[step] for step in (20, 40, 60, 80)] == pytest.approx([0.1, 1, 0.1, 1])
    assert curve[-1] < 0.15


def test_stages_restart_the_schedule_and_scale_with_the_size():
    stages = "stages=[{size: 768x256}, {size: 1536x512, share: 3}]"
    curve = factors("train.steps=100", stages)
    assert curve[24] < 0.1 < 0.8 < curve[33]
    config = load_config(assignments=[stages, "geometry.size=192x64"])
    assert [stage.size for stage in stages_of(config)] == [(96, 32), (192, 64)]


def test_a_timed_run_keeps_time_back_for_its_last_validation():
    schedule, at = Schedule.of(load_config(assignments=["train.minutes=1"]), 40), Progress(seconds=25)
    schedule.reserve(at, 10)
    assert schedule.fraction_done(at) == 0.5
    at.seconds = 45
    schedule.reserve(at, 20)
    assert schedule.fraction_done(at) == 0.9


def test_a_timed_run_skips_the_validations_that_it_cannot_afford():
    schedule = Schedule.of(load_config(assignments=["train.minutes=5"]), 40)
    assert schedule.is_validation_due(Progress(seconds=70, closing_seconds=2), 4)
    assert not schedule.is_validation_due(Progress(seconds=70, closing_seconds=40), 4)
    assert schedule.is_validation_due(Progress(seconds=260, closing_seconds=40), 4)


@given(st.integers(0, 100), st.integers(1, 64))
def test_the_search_stays_under_the_limit_and_near_it(limit, most):
    tried = []

    def attempt(count):
        tried.append(count)
        if count > limit:
            raise MemoryError

    found = largest_batch(attempt, most)
    assert min(int(limit * 0.85), most) <= found <= min(limit, most)
    assert (found == 0) == (limit == 0)
    assert len(tried) < 15


def test_the_search_does_not_hide_other_errors():
    with pytest.raises(ZeroDivisionError):
        largest_batch(lambda count: count / 0, 8)


def defaults(gpus, images, *settings, capacity=16):
    config = load_config(assignments=["data.path=roads", "geometry.size=1536x512", *settings])
    config, reasons = with_batch_and_length(config, Devices(gpus, tuple(range(gpus))), capacity, images)
    batch = config.train.batch_size
    return batch, Schedule.of(config, images).total_steps(batch), set(reasons)


@pytest.mark.parametrize(
    ("gpus", "images", "settings", "expected"),
    [
        (1, 390, [], (16, 1731, {"Length"})),
        (2, 390, [], (32, 1219, {"Length"})),
        (8, 390, [], (32, 1219, {"Batch", "Length"})),
        (8, 88_880, [], (128, 34_719, set())),
        (8, 390, ["train.batch_size=128"], (128, 610, {"Length"})),
        (8, 390, ["train.epochs=50"], (32, 610, {"Batch"})),
        (8, 390, ["train.minutes=5"], (32, None, {"Batch"})),
        (8, 390, ["train.steps=300"], (128, 300, set())),
        (8, 390, ["train.batch_per_device=16"], (128, 610, {"Length"})),
    ],
)
def test_the_default_batch_grows_with_the_gpus_as_far_as_the_data_supports(gpus, images, settings, expected):
    assert defaults(gpus, images, *settings) == expected


@given(st.integers(1, 16), st.integers(1, 200_000), st.sampled_from([2, 4, 8, 16]))
def test_no_default_run_has_few_steps_or_loses_epochs(gpus, images, capacity):
    batch, steps, _ = defaults(gpus, images, capacity=capacity)
    assert min(capacity, 4) * gpus <= batch <= capacity * gpus
    assert steps >= 700 and steps * batch >= 50 * images
