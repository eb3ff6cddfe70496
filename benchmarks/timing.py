"""Timing calls and printing the figures as Markdown."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Timing:
    milliseconds: list[float]
    answers: list[Any]

    @property
    def median(self) -> float:
        return float(np.median(self.milliseconds))

    @property
    def p95(self) -> float:
        return float(np.percentile(self.milliseconds, 95))

    def __str__(self) -> str:
        return f"{figure(self.median)} / {figure(self.p95)}"


def timed(call: Callable[[Any], Any], inputs: Sequence[Any], *, warm_up: bool = True) -> Timing:
    if warm_up:
        call(inputs[-1])
    milliseconds, answers = [], []
    for item in inputs:
        start = time.perf_counter()
        answers.append(call(item))
        milliseconds.append(1000 * (time.perf_counter() - start))
    return Timing(milliseconds, answers)


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.{1 if number >= 10 else 2}f}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
