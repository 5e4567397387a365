"""One step of every network and every loss on two gloo ranks, compared with the same step in one process.

Run as a module with a folder, it leaves there, for each rank, each case's relative error in the gradient.
"""

import json
import sys
from pathlib import Path

import numpy as np

from lanseg.config.schema import Config, LossTerm
from lanseg.models import build_model
from lanseg.models.catalog import NETWORKS
from lanseg.system.runtime import import_paddle
from tests.models import samples

paddle = import_paddle()
CASES = {
    **{name: (name, Config().loss) for name in NETWORKS if name not in samples.REPEATED},
    **{name: ("lanelite", [LossTerm(name=name, class_weights="auto")]) for name in samples.LOSS_NAMES},
}


def take_gradient(network):
    gradient = np.concatenate([tensor.grad.numpy().ravel() for tensor in network.parameters() if tensor.trainable])
    network.clear_gradients()
    return gradient


def gradient_error(name, terms, rank):
    from lanseg.models.losses import Loss

    paddle.seed(0)
    network, loss = build_model(name, samples.CLASSES, norm="group"), Loss(terms, samples.CLASS_PIXELS)
    images, target = paddle.to_tensor(samples.images(3, 15, 29)), samples.targets(3, 15, 29)
    target[1] = 0  # With `mine` below, the ranks differ in how many images they have, and in how much is labelled.
    target = paddle.to_tensor(target)
    loss(network(images), target, loss.counts(target), 0).backward()
    expected = take_gradient(network)

    mine = (slice(0, 2), slice(2, 3))[rank]
    totals = loss.counts(target[mine])
    paddle.distributed.all_reduce(totals)
    parallel = paddle.DataParallel(network)
    (2 * loss(parallel(images[mine]), target[mine], totals, 0)).backward()  # DataParallel takes the ranks' mean.
    return float(np.linalg.norm(take_gradient(network) - expected) / np.linalg.norm(expected))


def run_rank(folder):
    paddle.set_device("cpu")
    paddle.distributed.init_parallel_env()
    rank = paddle.distributed.get_rank()
    with samples.shallow_xception():
        errors = {case: gradient_error(name, terms, rank) for case, (name, terms) in CASES.items()}
    Path(folder, f"{rank}.json").write_text(json.dumps(errors))


if __name__ == "__main__":
    paddle.distributed.spawn(run_rank, args=(sys.argv[1],), nprocs=2, backend="gloo")
