"""A user's own networks, losses and callbacks."""

import json

import paddle
from paddle import nn
from paddle.nn import functional as F


class Net(nn.Layer):
    def __init__(self, class_count, dropout=0.3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2D(3, 6, 3, padding=1), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Conv2D(6, class_count, 1)

    def forward(self, images):
        return self.head(self.body(images))


def steady(class_count):
    return Net(class_count, 0.0)


class Half(Net):
    def forward(self, images):
        return super().forward(images[:, :, ::2, ::2])


class Pair(Net):
    def forward(self, images):
        logits = super().forward(images)
        return (logits, logits) if self.training else logits


class Decided(Net):
    def forward(self, images):
        return super().forward(images).astype("int64")


class Spare(Net):
    def __init__(self, class_count):
        super().__init__(class_count)
        self.auxiliary = nn.Conv2D(6, 2, 1)


class Counting(Net):
    def __init__(self, class_count):
        super().__init__(class_count)
        self.register_buffer("calls", paddle.zeros([1], "int64"))


def grey(class_count):
    return nn.Conv2D(1, class_count, 1)


def nothing(class_count):
    return None


def each_image(logits, target):
    return -(target * F.log_softmax(logits, axis=1)).mean(axis=[1, 2, 3])


def their_mean(logits, target):
    return each_image(logits, target).mean()


class Diary:
    def on_validation(self, trainer, scores):
        with (trainer.run / "diary.jsonl").open("a") as file:
            file.write(json.dumps([trainer.step, scores["miou"]]) + "\n")
