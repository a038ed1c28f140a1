# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""benchmarks/bottleneck works. Nothing here depends on speed."""

import contextlib
import re
import sys

import pytest

from harness import build
from harness.namespaces import Bottleneck

# Nothing listens on the receiver, so its reset ends the attempt after one round trip.
TIME_A_ROUND_TRIP = f"""
import errno, socket, time
start = time.monotonic()
assert socket.socket().connect_ex(("{Bottleneck.RECEIVER}", 9)) == errno.ECONNREFUSED
print(time.monotonic() - start)
"""


@pytest.fixture(scope="module")
def built(namespaces_work):
    build.make_plain("network-programs").check()
    return build.OUTPUT / "plain"


def test_benchmark_prints_its_rows(built):
    output = build.run(build.ROOT / "benchmarks/bottleneck", built, "--only=shallow",
                       "--only=rtt-10", "--trials=1", "--seconds=0.2", "--mbits=20").check().stdout
    cell = r" (\d+\.\d+ \([\d.-]+\)|n/a) \|"
    sharing = [f"{first} first: {figure}" for first in ("TCP", "Braid") for figure in (
        "TCP's share, %", "Braid's share, %", "Braid's longest pause, ms")]
    for label in "TCP alone, Mbit/s", "Braid alone, Mbit/s", "Braid / TCP", *sharing:
        assert re.search(rf"^\| {label} \|{cell}$", output, re.MULTILINE), output
    assert re.search(rf"^\| rtt-10 \|({cell}){{6}}$", output, re.MULTILINE), output


def test_delay_line_delays(built):
    with contextlib.closing(Bottleneck(mbits=None, queue=0, rtt_ms=50,
                                       delay_line=built / "benchmarks/delay_line")) as network:
        assert float(network.sender.run(sys.executable, "-c", TIME_A_ROUND_TRIP)) >= 0.050
        drops, _ = network.stop_delay_line()
        assert drops == 0
