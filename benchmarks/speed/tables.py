# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A scene's times as a Markdown table."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence
from fnmatch import fnmatch

from .scene import Row, Scene

# From a message's time in nanoseconds, and its size.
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
    """Three significant digits, at least."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}"


def _spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    return f"{_figure(statistics.median(values))} ({_figure(min(values))}–{_figure(max(values))})"


def _gains(scene: Scene, row: Row) -> list[float]:
    """Trial by trial, against the peer whose median is best."""
    peers = [row.against] if row.against else [one.name for one in scene.contenders if one.is_peer]
    best = min((scene.times(name, row.test, row.statistic) for name in peers),
               key=statistics.median)
    ours = scene.times(scene.contenders[0].name, row.test, row.statistic)
    return [theirs / own for theirs, own in zip(best, ours)]


def _worst(scene: Scene, row: Row) -> Row:
    """A row's test may be a pattern, which stands for the one in which Braid does worst."""
    tests = [test for test in scene.trials[scene.contenders[0].name][0] if fnmatch(test, row.test)]
    if tests == [row.test]:
        return row
    return min((dataclasses.replace(row, test=test,
                                    title=f"{row.title}: {name_size(size_of(test))}")
                for test in tests), key=lambda each: statistics.median(_gains(scene, each)))


def _cells(scene: Scene, row: Row) -> list[str]:
    gains = _gains(scene, row)
    target = ""
    if row.gain:
        target = f"{row.gain:.3g}: {'met' if statistics.median(gains) >= row.gain else 'MISSED'}"
    return [f"{row.title}, {row.unit}",
            *(_spread([UNITS[row.unit](time, size_of(row.test))
                       for time in scene.times(one.name, row.test, row.statistic)])
              for one in scene.contenders),
            _spread(gains), target]


def table(scene: Scene) -> str:
    heading = [scene.title, *(one.name for one in scene.contenders), "Gain", "Target"]
    lines = [heading, ["---", *["--:"] * (len(heading) - 1)],
             *(_cells(scene, _worst(scene, row)) for row in scene.rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
