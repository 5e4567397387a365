"""Scores for each of several data sets, beside those of all their frames together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanseg.evaluation.evaluator import Evaluator, Joint, LabelledFrame, Result, Scope


class ByData(Joint):
    """With one data set, this is a plain Joint."""

    def __init__(self, kinds: Sequence[Callable[[Scope], Evaluator]], scope: Scope) -> None:
        super().__init__(kinds, scope)
        self._kinds, self._scope = kinds, scope
        self._set: str | None = None
        self._sets: dict[str, Joint] = {}

    def add(self, frame: LabelledFrame) -> None:
        """One frame, as the protocol has it. It is counted for its set when it is merged."""
        super().add(frame)
        self._set = list(frame.dataset.sets)[frame.sample.set] if frame.dataset.sets else None

    def merge(self, other: Joint) -> None:
        assert isinstance(other, ByData)
        super().merge(other)
        for name, part in ({other._set: other} if other._set else other._sets).items():
            self._sets.setdefault(name, Joint(self._kinds, self._scope)).merge(part)

    def result(self) -> Result:
        if not self._sets:
            return super().result()
        results = {name: each.result() for name, each in self._sets.items()}
        scores = super().result().scores | {"by_data": {name: each.scores for name, each in results.items()}}
        return Result(scores, [f"{name}: {note}" for name, each in results.items() for note in each.notes])
