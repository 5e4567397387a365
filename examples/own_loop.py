"""A training loop of your own, on lanseg's reader and one of its networks.

python examples/own_loop.py DATA
"""

import itertools
import sys

import paddle
from paddle.nn import functional as F

import lanseg

SIZE = (128, 64)


def to_inputs(images):
    return paddle.to_tensor(images).astype("float32").transpose([0, 3, 1, 2]) / 64 - 2


dataset = lanseg.open_dataset(sys.argv[1])
network = lanseg.build_model("lanelite", len(dataset.classes))
optimizer = paddle.optimizer.AdamW(0.01, parameters=network.parameters())

for images, labels in itertools.islice(lanseg.batches(dataset, 4, size=SIZE), 80):
    target = paddle.to_tensor(labels).astype("float32") / 255
    loss = -(target * F.log_softmax(network(to_inputs(images)), axis=1)).sum(axis=1).mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()

network.eval()
both = either = 0
for images, labels in lanseg.batches(dataset, 4, split="val", size=SIZE):
    found, truth = network(to_inputs(images)).argmax(axis=1).numpy() > 0, labels.argmax(axis=1) > 0
    counted = labels.any(axis=1)
    both, either = both + (found & truth).sum(), either + ((found | truth) & counted).sum()
print("Marking IoU on the network's grid:", both / max(either, 1))
