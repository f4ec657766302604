"""The Python side of the training loop: the progress bar, the history and the user's callback."""

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from ._records import Metrics, Plan, Progress

if TYPE_CHECKING:
    from tqdm import tqdm

_START, _STEP, _VALIDATING, _EPOCH = range(4)


class Reporter:
    """The callback of abele_fit. Being Python code, it is also where Ctrl-C is noticed."""

    def __init__(
        self,
        callback: Callable[[Progress], bool | None] | None,
        show_bar: bool,
        validates: bool,
        model_warnings: list[str],
    ) -> None:
        self.history: list[Progress] = []
        self._callback = callback
        self._show_bar = show_bar
        self._validates = validates
        self._model_warnings = model_warnings
        self._bar: tqdm[Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def __call__(
        self,
        event: int,
        counts: tuple[int, int, int, int],
        metrics: tuple[tuple[float, float, float], ...],
        times: tuple[float, float],
        plan: tuple[Any, ...] | None,
    ) -> bool:
        if plan is not None:
            self._start(Plan(*plan), done=counts[2], steps=counts[3])
        if event in (_START, _VALIDATING):
            return True
        progress = Progress(
            "epoch" if event == _EPOCH else "step",
            *counts,
            Metrics(*metrics[0]),
            Metrics(*metrics[1]),
            Metrics(*metrics[2]) if event == _EPOCH and self._validates else None,
            *times,
        )
        if event == _EPOCH:
            self.history.append(progress)
        if self._bar is not None:
            self._show(self._bar, progress)
        answer = self._callback(progress) if self._callback else None
        return answer is None or bool(answer)

    def _start(self, plan: Plan, done: int, steps: int) -> None:
        messages = list(self._model_warnings)
        if plan.unreached:
            messages.append(f"no gradient reaches these weights: {', '.join(plan.unreached)}")
        for message in messages:
            warnings.warn(message, stacklevel=4)
        if self._show_bar:
            from tqdm.auto import tqdm  # here, because it takes longer to import than all of Abele

            self._bar = tqdm(total=steps, initial=done, unit="step")

    def _show(self, bar: "tqdm[Any]", progress: Progress) -> None:
        text = _describe("", progress.training)
        if self.history and self.history[-1].validation:
            text += ", " + _describe("validation ", self.history[-1].validation)
        bar.set_description_str(f"epoch {progress.epoch}/{progress.epochs}", refresh=False)
        bar.set_postfix_str(text, refresh=False)
        bar.update(progress.step - bar.n)


def _describe(prefix: str, metrics: Metrics) -> str:
    accuracy = "" if math.isnan(metrics.accuracy) else f", accuracy {metrics.accuracy:.2%}"
    return f"{prefix}loss {metrics.loss:.4g}{accuracy}"
