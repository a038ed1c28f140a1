# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A scenario's times as a Markdown table."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence
from fnmatch import fnmatch

from .scenario import Row, Scenario

# Each converts from a message's time in nanoseconds, and its size.
UNITS: dict[str, Callable[[float, int], float]] = {
    "µs": lambda time, size: time / 1e3,
    "M/s": lambda time, size: 1e3 / time,
    "k/s": lambda time, size: 1e6 / time,
    "GB/s": lambda time, size: size / time,
    "MB/s": lambda time, size: 1e3 * size / time,
}


def size_of(test: str) -> int:
    return int(test.split(":")[1])


def name_size(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    if size % (1 << 10 * power):
        return f"{size:,} B"
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def _figure(value: float) -> str:
    """Formats a value with at least three significant digits."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}"


def _spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    return f"{_figure(statistics.median(values))} ({_figure(min(values))}–{_figure(max(values))})"


def _speedups(scenario: Scenario, row: Row) -> list[float]:
    """Returns Braid's speed-up in each trial, over the baseline whose median time is best."""
    baselines = [row.baseline] if row.baseline else [
        one.name for one in scenario.stacks if one.is_baseline]
    best = min((scenario.times(name, row.test, row.statistic) for name in baselines),
               key=statistics.median)
    ours = scenario.times(scenario.stacks[0].name, row.test, row.statistic)
    return [theirs / own for theirs, own in zip(best, ours)]


def _worst(scenario: Scenario, row: Row) -> Row:
    """A row's test may be a pattern, which stands for the one in which Braid does worst."""
    first_run = scenario.trials[scenario.stacks[0].name][0]
    tests = [test for test in first_run if fnmatch(test, row.test)]
    if tests == [row.test]:
        return row
    return min((dataclasses.replace(row, test=test,
                                    title=f"{row.title}: {name_size(size_of(test))}")
                for test in tests), key=lambda each: statistics.median(_speedups(scenario, each)))


def _cells(scenario: Scenario, row: Row) -> list[str]:
    speedups = _speedups(scenario, row)
    return [f"{row.title}, {row.unit}",
            *(_spread([UNITS[row.unit](time, size_of(row.test))
                       for time in scenario.times(one.name, row.test, row.statistic)])
              for one in scenario.stacks),
            _spread(speedups)]


def table(scenario: Scenario) -> str:
    heading = [scenario.title, *(one.name for one in scenario.stacks), "Speed-up"]
    lines = [heading, ["---", *["--:"] * (len(heading) - 1)],
             *(_cells(scenario, _worst(scenario, row)) for row in scenario.rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
