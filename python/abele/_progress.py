"""The Python side of the training loop: showing progress, the history and the user's callback."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from ._errors import printable
from ._records import Metrics, Plan, Progress

if TYPE_CHECKING:
    from tqdm import tqdm

_START, _STEP, _VALIDATING, _EPOCH = range(4)
_SECONDS_BETWEEN_LINES = 10


class Reporter:
    """The callback of abele_fit. It shows a bar on a terminal or in a notebook, and else lines."""

    def __init__(
        self,
        callback: Callable[[Progress], bool | None] | None,
        shows: bool,
        validates: bool,
        model_warnings: list[str],
    ) -> None:
        self.history: list[Progress] = []
        self._callback = callback
        self._shows = shows and sys.stderr is not None
        self._validates = validates
        self._model_warnings = model_warnings
        self._bar: tqdm[Any] | None = None
        self._shown_at = 0.0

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
        numbers: tuple[float, float, float],
        best_epoch: int,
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
            *numbers,
            best_epoch or None,
        )
        if event == _EPOCH:
            self.history.append(progress)
        if self._bar is not None:
            self._show_bar(self._bar, progress)
        elif self._shows:
            self._show_line(progress)
        answer = self._callback(progress) if self._callback else None
        return answer is None or bool(answer)

    def _start(self, plan: Plan, done: int, steps: int) -> None:
        messages = list(self._model_warnings)
        if plan.unreached:
            messages.append(f"no gradient reaches these weights: {', '.join(plan.unreached)}")
        for message in messages:
            warnings.warn(printable(message), stacklevel=4)
        if self._shows and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm.auto import tqdm  # here, because it takes longer to import than all of Abele

            self._bar = tqdm(initial=done, unit="step", total=steps or None)

    def _show_bar(self, bar: tqdm[Any], progress: Progress) -> None:
        validation = self.history[-1].validation if self.history else None
        bar.total = progress.steps or None
        bar.set_description_str(f"epoch {progress.epoch}/{progress.epochs}", refresh=False)
        bar.set_postfix_str(", ".join(_figures(progress.training, validation)), refresh=False)
        bar.update(progress.step - bar.n)

    def _show_line(self, progress: Progress) -> None:
        if progress.event == "step" and progress.seconds < self._shown_at + _SECONDS_BETWEEN_LINES:
            return
        self._shown_at = progress.seconds
        epoch = f"epoch {progress.epoch}/{progress.epochs}"
        step = f"step {progress.step}" + (f"/{progress.steps}" if progress.steps else "")
        figures = _figures(progress.training, progress.validation)
        print(epoch, step, *figures, sep="  ", file=sys.stderr, flush=True)


def _figures(training: Metrics, validation: Metrics | None) -> list[str]:
    figures = []
    for prefix, metrics in ("", training), ("validation ", validation):
        if metrics is not None:
            figures.append(f"{prefix}loss {metrics.loss:.4g}")
        if metrics is not None and not math.isnan(metrics.accuracy):
            figures.append(f"{prefix}accuracy {metrics.accuracy:.2%}")
    return figures
