"""Before step 1: build the network, give it its starting state, and try a step."""

from __future__ import annotations

import functools
import math
import time

from paddle import nn

from lanseg.checkpoint import read_checkpoint
from lanseg.config.schema import LENGTH_KEYS
from lanseg.data.discovery.source import some_of
from lanseg.geometry import Geometry
from lanseg.models import build_model
from lanseg.models.losses import Loss
from lanseg.models.weights import load_encoder, load_for_fine_tuning
from lanseg.training.engine.contract import check_network
from lanseg.training.engine.feed import blank_batch, upload
from lanseg.training.engine.memory import advice_on_memory
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.step import TrainStep, new_network
from lanseg.training.plan.run_plan import RunPlan
from lanseg.training.plan.schedule import Progress
from lanseg.training.run_folder import RunFolder


def prepare(plan: RunPlan, group: ProcessGroup) -> tuple[TrainStep, Progress]:
    group.monitor.enter("building the network", slow=True)
    largest = max(plan.stages, key=lambda stage: stage.size[0] * stage.size[1] * stage.batch.per_device)
    advice = (
        f"Give --batch-per-device auto, or a number below {largest.batch.per_device}, together with --batch-size "
        f"{largest.batch.global_batch} to keep the global batch; or a smaller --size or --model."
    )
    with advice_on_memory("in the trial step", advice):
        trial = upload(blank_batch(plan.card, largest.size, largest.batch.per_device), plan.card, group)
        loss = Loss(plan.loss, plan.data.survey.class_pixels)
        network = _starting_network(plan, group)
        if plan.runs_user_code:
            check_network(network, plan.card.config.model.name, trial.inputs()[:2], len(plan.card.classes))
        step = TrainStep(network, loss, plan.program, plan.optimizer, group, trial)
        progress = _restore(plan, step, group)
        started = time.monotonic()
        step.trial(trial)
        progress.step_seconds = (
            float(group.all_reduce_host(time.monotonic() - started, "the trial's time")) / group.size
        )
    return step, progress


def _starting_network(plan: RunPlan, group: ProcessGroup) -> nn.Layer:
    network = new_network(plan.card, plan.seed)
    if group.is_leader and plan.start == "weights":
        source, model = read_checkpoint(plan.start_file), plan.card.config.model
        build = functools.partial(build_model, model.name, encoder=model.encoder, norm=model.norm)
        if new := load_for_fine_tuning(
            network, source.weights, source.card.classes.names, plan.card.classes.names, build
        ):
            group.say(f"The last layer starts afresh for {some_of(new, 8)}, which the starting weights do not have.")
    elif group.is_leader and plan.start == "encoder":
        load_encoder(network, plan.start_file)
    return network


def _restore(plan: RunPlan, step: TrainStep, group: ProcessGroup) -> Progress:
    """Rank 0 reads the checkpoint, if there is one, and every rank takes its state from rank 0."""
    progress = Progress()
    if group.is_leader and plan.start == "resume":
        group.monitor.beat("reading the checkpoint")
        run = RunFolder(plan.run)
        checkpoint = run.read_resume_point(run.last)
        step.state.load(checkpoint.state or {}, checkpoint.weights)
        progress = Progress.model_validate(checkpoint.progress)
    progress.data_fingerprint = plan.data.fingerprint()
    for tensor in step.state.tensors():
        group.broadcast(tensor, "the starting state")
    return group.all_gather(progress, "the starting step")[0]


def describe(plan: RunPlan, step: TrainStep) -> dict[str, str]:
    """What is in effect, for the start-up lines and the report."""
    geometry, stages, model, train = plan.card.geometry, plan.stages, plan.card.config.model, plan.card.config.train
    count = sum(map(math.prod, step.state.flat.weights.shapes.values()))
    published = "ImageNet encoder" if model.encoder else "weights from the starter"
    start = f"weights from {train.weights}" if train.weights else published if model.pretrained else "random start"
    sets, total = list(plan.data.dataset.sets), sum(plan.data.weights)
    view = "; ".join(f"{name} {_view(geometry.of_set(index))}" for index, name in enumerate(sets)) or _view(geometry)
    shares = ", ".join(f"{name} {weight / total:.0%}" for name, weight in zip(sets, plan.data.weights, strict=False))
    length = next(f"{value:g} {key}" for key in LENGTH_KEYS if (value := getattr(train, key)))
    sizes = ", then ".join(f"{stage.size[0]}×{stage.size[1]}" for stage in stages)
    rates = ", then ".join(dict.fromkeys(stage.lr_arithmetic for stage in stages))
    return {
        "Model": f"{' on '.join(filter(None, (model.name, model.encoder)))}, {count / 1e6:.2f} M parameters, {start}",
        "Geometry": f"{view}{'; all' if sets else ','} to {sizes}",
        **({"Samples": shares} if sets else {}),
        "Devices": f"{plan.devices}, {step.program}",
        "Batch": ", then ".join(dict.fromkeys(str(stage.batch) for stage in stages)),
        "Reader": f"{plan.pipeline} pipeline, {plan.workers} {'thread' if plan.workers == 1 else 'threads'} a rank",
        "LR": f"{plan.optimizer.name}, {rates}, {plan.schedule.decay} over {length}",
    }


def _view(geometry: Geometry) -> str:
    bottom = f" and bottom {geometry.crop_bottom}" if geometry.crop_bottom else ""
    view = "bird's-eye view" if geometry.birds_eye else f"top {geometry.crop_top}{bottom} rows cropped"
    return f"{geometry.frame[0]}×{geometry.frame[1]}, {view}"
