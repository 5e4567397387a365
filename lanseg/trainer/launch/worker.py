"""What a rank does from start to end: get the job, build the network, try everything once, and run the loop."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import nn

from lanseg.checkpoint import read_checkpoint
from lanseg.config.fields import Size
from lanseg.config.load import dump_config
from lanseg.model.weights import load_encoder, load_weights
from lanseg.reader.dataset import Sample
from lanseg.reader.images import image_size
from lanseg.reader.loader.batches import Stream
from lanseg.system.errors import LansegError, TrainingError
from lanseg.system.files import write_whole
from lanseg.trainer.engine.memory import HostMemoryGuard, advice_on_memory, largest_batch
from lanseg.trainer.engine.process_group import Group
from lanseg.trainer.engine.step import Gradients, Learner, blank_batch, new_network
from lanseg.trainer.engine.trainer import Loop
from lanseg.trainer.engine.validation import Validator
from lanseg.trainer.outputs.recorder import Recorder
from lanseg.trainer.outputs.run_folder import RunFolder
from lanseg.trainer.plan.batch import StagePlan, device_capacity, plan_stages
from lanseg.trainer.plan.job import Assignment, Data, Job, changed, load_data, with_global_batch
from lanseg.trainer.plan.schedule import Progress, Schedule, stages_of

_MOST_SEARCHED = 64
_VALIDATION_FRAMES_MEASURED = 2000


def work(group: Group, assignment: Assignment) -> dict[str, Any]:
    job, data = _share_job(group, assignment)
    group.channel.enter("building the network", slow=True)
    gradients = Gradients(job.card, data.survey.class_pixels, group)
    job, stages = _plan_batches(job, gradients, group)
    card, config = job.card, job.config
    largest = max(stages, key=lambda stage: stage.size[0] * stage.size[1] * stage.batch.per_device)
    advice = (
        f"Give --batch-per-device auto, or a number below {largest.batch.per_device}, together with --batch-size "
        f"{largest.batch.global_batch} to keep the global batch; or a smaller --size or --model."
    )
    with advice_on_memory("in the trial step", advice):
        trial = blank_batch(card, largest.size, largest.batch.per_device)
        learner = Learner(_starting_network(job, group), card, gradients, group, trial)
        progress = _restore(job, learner, group)
        started = time.monotonic()
        learner.trial_step(trial)
        progress.step_seconds = float(group.total(time.monotonic() - started, "the trial's time")) / group.size
    validator = Validator(learner.averaged, data.dataset, group)
    with advice_on_memory("in the trial validation", "Give a smaller --size, or validate on smaller frames."):
        group.channel.enter("trying a validation", slow=True)
        estimate = validator.trial(card, _largest_frame(data.dataset.val))
        validation_seconds = max(group.gather(estimate, "the end of the trials", slow=True))

    sampler = data.sampler(config)
    facts = _facts(job, stages, learner, group)
    group.say("\n".join(f"{name + ':':<10}{fact}" for name, fact in facts.items()))
    recorder = Recorder(RunFolder(job.run), card, progress.step, facts, group.channel) if group.is_leader else None
    stream = Stream(
        data.dataset,
        lambda position: data.dataset.train[sampler[position]],
        card.geometry,
        config.augment,
        config.train.seed,
    )
    schedule = Schedule(config, sampler.pass_length)
    if not progress.step:
        schedule.keep_back(progress, validation_seconds)
    loop = Loop(card, stream, schedule, stages, progress, learner, validator, group, recorder)
    with advice_on_memory("during training", f"Go on with --resume --out {job.run} --batch-per-device auto."):
        ending = loop.run()
    if recorder:
        recorder.close()
    saved_step = recorder.saved_step if recorder else None
    return {
        "ending": ending,
        "saved_step": saved_step,
        "seconds": loop.seconds,
        "progress": progress.model_dump(),
        "iou": loop.scores.iou if loop.scores else None,
    }


def _share_job(group: Group, assignment: Assignment) -> tuple[Job, Data]:
    job: Job = group.gather(assignment.job if group.is_leader else None, "the job", slow=True)[0]
    data = assignment.data
    group.channel.enter("opening the data", slow=True)
    if data is None:
        source = changed(job.config.data, path=assignment.data_path or job.config.data.path)
        data = load_data(changed(job.config, data=source), lambda *_: group.channel.beat())
        if data.fingerprint() != job.data_fingerprint:
            raise LansegError(f"{data.dataset.root} does not hold the same samples as rank 0's copy of the data.")
    group.barrier("word that the data is checked", slow=True)
    return job, data


def _plan_batches(job: Job, gradients: Gradients, group: Group) -> tuple[Job, list[StagePlan]]:
    config, wanted = job.config, job.config.train.batch_per_device
    if wanted != "auto":
        return job, plan_stages(config, group.size, lambda size: wanted or device_capacity(size, group.devices.on_gpu))
    fitting = {
        stage.size: _search_memory(job, gradients, group, stage.size, (stage.batch_size or 0) // group.size)
        for stage in stages_of(config)
    }
    config = with_global_batch(config, min(fitting.values()) * group.size)
    if group.is_leader:
        write_whole(RunFolder(job.run).config_file, dump_config(config))
    job = dataclasses.replace(job, card=changed(job.card, config=config))
    return job, plan_stages(config, group.size, fitting.__getitem__)


def _search_memory(job: Job, gradients: Gradients, group: Group, size: Size, share: int) -> int:
    """On a network of its own that exchanges nothing, so that a rank can run out of memory without the others."""
    network = new_network(job.card)
    guard = None if group.devices.on_gpu else HostMemoryGuard(group.size)

    def attempt(count: int) -> None:
        group.channel.beat()
        if guard:
            guard.admit(count)
        gradients.rehearse(network, blank_batch(job.card, size, count))

    group.channel.enter("searching for the largest batch", slow=True)
    count = min(group.gather(largest_batch(attempt, share or _MOST_SEARCHED), "the largest batch", slow=True))
    if group.devices.on_gpu:
        paddle.device.cuda.empty_cache()
    if not count:
        raise TrainingError(f"Memory runs out with one image of {size[0]}×{size[1]}. Give a smaller --size or --model.")
    return count


def _starting_network(job: Job, group: Group) -> nn.Layer:
    network = new_network(job.card)
    if group.is_leader and job.weights_file:
        if load_weights(network, read_checkpoint(job.weights_file).weights, new_head=True):
            group.say(f"{job.weights_file} has another number of classes, so the last layer starts afresh.")
    elif group.is_leader and job.encoder_file:
        load_encoder(network, job.encoder_file)
    return network


def _restore(job: Job, learner: Learner, group: Group) -> Progress:
    """Rank 0 reads the checkpoint, if there is one, and every rank takes its state from rank 0."""
    progress = Progress(data_fingerprint=job.data_fingerprint)
    if group.is_leader and job.resume_file:
        group.channel.beat("reading the checkpoint")
        checkpoint = RunFolder(job.run).read_resume_point(job.resume_file)
        learner.optimizer.load(checkpoint.state or {}, checkpoint.weights)
        progress = Progress.model_validate(checkpoint.progress)
    for tensor in learner.optimizer.tensors():
        group.copy_from_leader(tensor, "the starting state")
    return group.gather(progress, "the starting step")[0]


def _largest_frame(samples: Sequence[Sample]) -> Sample:
    spread = samples[:: len(samples) // _VALIDATION_FRAMES_MEASURED + 1]
    return max(spread, key=lambda sample: int(np.prod(image_size(sample.image))))


def _facts(job: Job, stages: Sequence[StagePlan], learner: Learner, group: Group) -> dict[str, str]:
    config, geometry = job.config, job.card.geometry
    model, train, optimizer = config.model, config.train, config.optimizer
    count = sum(int(np.prod(tensor.shape)) for tensor in learner.network.parameters() if not tensor.stop_gradient)
    start = (
        f"weights from {train.weights}" if train.weights else "ImageNet encoder" if model.pretrained else "random start"
    )
    view = "bird's-eye view" if geometry.birds_eye else f"top {geometry.crop_top} rows cropped"
    features = [
        "compiled" if learner.compiled else "eager",
        *["mixed precision"] * (group.devices.on_gpu and train.amp),
        *["synchronised batch norm"] * learner.synchronised,
    ]
    length = next(
        f"{value:g} {key}" for key in ("minutes", "epochs", "steps", "samples") if (value := getattr(train, key))
    )
    sizes = ", then ".join(f"{stage.size[0]}×{stage.size[1]}" for stage in stages)
    return {
        "Model": f"{' on '.join(filter(None, (model.name, model.encoder)))}, {count / 1e6:.2f} M parameters, {start}",
        "Geometry": f"{geometry.frame[0]}×{geometry.frame[1]}, {view}, to {sizes}",
        "Devices": f"{group.devices}, {', '.join(features)}",
        "Batch": ", then ".join(dict.fromkeys(str(stage.batch) for stage in stages)),
        "Rate": f"{optimizer.name}, {', then '.join(dict.fromkeys(stage.rate_arithmetic for stage in stages))}, "
        f"{optimizer.schedule} over {length}",
    }
