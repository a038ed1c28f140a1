# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Ping-pong latency and bandwidth by size, as SVG: a row of two panels for each scenario."""

import math
import statistics
from collections.abc import Iterator, Sequence

from .scenario import Scenario
from .tables import UNITS, name_size, size_of

WIDTH, HEIGHT, MARGIN = 380, 200, 55
COLOURS = ("#d95f02", "#1b9e77", "#7570b3")

Curve = list[tuple[int, float]]  # by size


def _curves(scenario: Scenario, unit: str) -> dict[str, Curve]:
    return {name: sorted((size_of(test), UNITS[unit](statistics.median(scenario.times(name, test)),
                                                     size_of(test)))
                         for test in runs[0] if test.startswith("ping:"))
            for name, runs in scenario.trials.items()
            if sum(test.startswith("ping:") for test in runs[0]) > 1}


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def _panel(title: str, curves: dict[str, Curve], logarithmic: bool) -> Iterator[str]:
    sizes, values = zip(*(point for curve in curves.values() for point in curve))

    def scale(value: float) -> float:
        return math.log10(value) if logarithmic else value

    top = math.ceil(scale(max(values)))

    def place(size: int, value: float) -> tuple[float, float]:
        return WIDTH * math.log(size, max(sizes)), HEIGHT * (1 - scale(value) / top)

    yield _text(WIDTH / 2, -10, title)
    for step in range(0, top + 1, 1 + top // 8):
        value = 10 ** step if logarithmic else step
        _, y = place(1, value)
        yield f'<path d="M0 {y:.0f}H{WIDTH}" stroke="#ddd"/>'
        yield _text(-6, y + 4, f"{value:,}", "end")
    for power in range(0, max(sizes).bit_length(), 4):
        yield _text(place(1 << power, 1)[0], HEIGHT + 16, name_size(1 << power))
    for index, ((name, curve), colour) in enumerate(zip(curves.items(), COLOURS)):
        points = " ".join("{:.0f},{:.0f}".format(*place(*point)) for point in curve)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield _text(8, 16 * (index + 1), name, "start", colour)


def draw(scenarios: Sequence[Scenario]) -> str | None:
    """Returns None if no scenario has several sizes."""
    swept = [scenario for scenario in scenarios if _curves(scenario, "µs")]
    if not swept:
        return None
    across, down = WIDTH + 1.5 * MARGIN, HEIGHT + 1.2 * MARGIN
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * across:.0f}" '
             f'height="{len(swept) * down:.0f}" font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>']
    for row, scenario in enumerate(swept):
        for column, unit in enumerate(("µs", "GB/s")):
            parts += [f'<g transform="translate({MARGIN + column * across:.0f},'
                      f'{0.6 * MARGIN + row * down:.0f})">',
                      *_panel(f"{scenario.title}: {unit}", _curves(scenario, unit), unit == "µs"),
                      "</g>"]
    return "\n".join([*parts, "</svg>\n"])
