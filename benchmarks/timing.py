"""Timing against a baseline, and the Markdown table of the results."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

TABLE_HEADER = (
    "| Stage | Baseline | Our time | Baseline time | Speedup | Outputs |\n|---|---|---|---|---|---|"
)


class Timing(NamedTuple):
    """The times of pyramatch and of a baseline for the same task."""

    our_seconds: float
    baseline_seconds: float


class Comparison(NamedTuple):
    """One row of the table."""

    stage: str
    baseline: str
    timing: Timing
    #: How the two outputs differ.
    output_summary: str
    #: Whether they are within the tolerance, or None if they are not expected to be equal.
    outputs_agree: bool | None

    @property
    def passes(self) -> bool:
        """Whether the outputs agree or are not expected to."""
        return self.outputs_agree is None or bool(self.outputs_agree)

    def __str__(self) -> str:
        cells = [
            self.stage,
            self.baseline,
            format_duration(self.timing.our_seconds),
            format_duration(self.timing.baseline_seconds),
            f"{self.timing.baseline_seconds / self.timing.our_seconds:.2f}×",
            self.output_summary if self.passes else f"DISAGREES: {self.output_summary}",
        ]
        return f"| {' | '.join(cells)} |"


def format_duration(seconds: float) -> str:
    """Return `seconds` with three significant digits, in s, ms or µs."""
    if seconds >= 1:
        return f"{seconds:.3g} s"
    if seconds >= 1e-4:
        return f"{seconds / 1e-3:.3g} ms"
    return f"{seconds / 1e-6:.3g} µs"


def measure_times(*functions: Callable[[], object], rounds: int) -> list[float]:
    """Return the median seconds of each of `functions` over `rounds` calls.

    The calls are interleaved, so that a change in the machine's load affects all functions.
    """
    times_by_function: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for times, function in zip(times_by_function, functions, strict=True):
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in times_by_function]


def time_against_baseline(
    run_ours: Callable[[], object],
    run_baseline: Callable[[], object],
    *,
    rounds: int,
    item_count: int = 1,
) -> Timing:
    """Return the median seconds per item of two functions that process `item_count` items."""
    our_seconds, baseline_seconds = measure_times(run_ours, run_baseline, rounds=rounds)
    return Timing(our_seconds / item_count, baseline_seconds / item_count)
