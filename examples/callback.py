"""Watch a run, and stop it when it is good enough.

    python examples/callback.py [DATA]

For several devices, name it in the config instead: `callbacks: ["callback:GoodEnough"]`.
"""

import sys

import lanseg


class GoodEnough:
    def __init__(self, miou=0.3):
        self.miou = miou

    def on_step(self, trainer, row):
        if row["step"] % 20 == 0:
            print(f"step {row['step']}: loss {row['loss']}")

    def on_validation(self, trainer, scores):
        if scores["foreground_miou"] >= self.miou:
            trainer.stop()


if __name__ == "__main__":
    data = sys.argv[1] if len(sys.argv) > 1 else None
    trainer = lanseg.Trainer(
        model="lanelite", data=data, size=(128, 64), steps=400, save_every=40, callbacks=[GoodEnough()]
    )
    result = trainer.fit()
    print(f"The run {result['ending']} after {result['steps']} steps. Foreground mIoU:", result["best_score"])
