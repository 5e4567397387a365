"""Lane matching, and one module for each benchmark's official score. Each of those has four functions:

- `has_label(sample)`: whether the sample can be scored;
- `count(frame)`: an array for one frame, as its submission would be scored. Arrays add up exactly, in any order;
- `result(counts)`: the scores of their sum;
- `score_files(truth, pred)`: the scores of a submission.
"""

from __future__ import annotations

from types import ModuleType

from lanseg.evaluation.metrics import apollo, culane, curvelanes, tusimple

BENCHMARKS: dict[str, ModuleType] = {"tusimple": tusimple, "culane": culane, "curvelanes": curvelanes, "apollo": apollo}
