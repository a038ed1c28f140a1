# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""perftest on the PCI device beside Soft-RoCE, and on the soft NIC beside Braid's libfabric."""

import contextlib
import shlex
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .hosts import hosts, pinned
from .pci import CLUSTER
from .scenario import MIB, Failed, Row, Run, Scenario, Stack, Timing, run_together
from .soft import BANDWIDTH, BRAID, HEADLINE_ROWS, LATENCY, RATE, Launcher

PAIR = Path(__file__).with_name("perftest-pair")
SOFT_ROCE = "Soft-RoCE"
DEVICES = {BRAID: "braid0", SOFT_ROCE: "rxe0"}
ADD_SOFT_ROCE = "modprobe rdma_rxe && rdma link add rxe0 type rxe netdev eth0"

# A test is PROGRAM:SIZE, such as send_lat:8 for ib_send_lat.
GUEST_ROWS = [
    *(Row(f"8 B {operation} latency", f"{operation}_lat:8", "µs")
      for operation in ("send", "write", "read", "atomic")),
    Row("8 B write rate", "write_bw:8", "k/s"),
    *(Row(f"1 MiB {operation} bandwidth", f"{operation}_bw:{MIB}", "MB/s")
      for operation in ("send", "write", "read")),
]


def _command(test: str, device: str, iterations: int) -> list[object]:
    program, size = test.split(":")
    return [f"ib_{program}", "--CPU-freq", f"--ib-dev={device}", f"--iters={iterations}",
            *([] if program.startswith("atomic") else [f"--size={size}"]),
            # This is the window of over_fabric's stream, which keeps the buffers as few.
            *(["--tx-depth=16"] if int(size) >= MIB else [])]


def _timing(test: str, line: str) -> Timing:
    try:
        size, _, *figures = map(float, line.split())
    except ValueError:
        raise Failed(f"{test} printed no figures") from None
    if "_lat:" in test:
        _, worst, median, mean, *_ = (1e3 * microseconds for microseconds in figures)
        return Timing(mean, median, worst)
    _, mebibytes, millions = figures
    # Each figure has few decimals, so the larger one is the more precise.
    time = 1e9 * size / (mebibytes * MIB) if size >= MIB else 1e3 / millions
    return Timing(time, time, time)


class Guests:
    """Booting takes long, so one boot serves one run of both devices."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._runs: dict[str, Run] = {}

    @staticmethod
    def _iterations(name: str, test: str) -> int:
        """Soft-RoCE gets fewer, so that a run takes about as long."""
        usual = 200 if test.endswith(f":{MIB}") else 20_000 if "_bw:" in test else 5000
        return usual // 10 if name == SOFT_ROCE else usual

    def _measure(self) -> dict[str, Run]:
        script = [ADD_SOFT_ROCE, f"ssh node1 '{ADD_SOFT_ROCE}'"]
        for row in GUEST_ROWS:
            for name, device in DEVICES.items():
                command = _command(row.test, device, self._iterations(name, row.test))
                script.append(f"./{PAIR.name} node0 '' 'ssh node1' {shlex.join(map(str, command))}"
                              f" > {device}-{row.test}")
        run_together(self._directory, [CLUSTER, "run", "-n", 2, "--", "sh", "-ec",
                                       "\n".join(script)])
        return {name: {row.test: _timing(row.test,
                                         (self._directory / f"{device}-{row.test}").read_text())
                       for row in GUEST_ROWS} for name, device in DEVICES.items()}

    def run(self, name: str) -> Run:
        if name not in self._runs:
            self._runs = self._measure()
        return self._runs.pop(name)


@contextlib.contextmanager
def between_guests(build: Path, directory: Path) -> Iterator[Scenario]:
    shutil.copy(PAIR, directory)
    guests = Guests(directory)
    yield Scenario("perftest, between guests",
                   [Stack(name, partial(guests.run, name), name == SOFT_ROCE) for name in DEVICES],
                   GUEST_ROWS)


@contextlib.contextmanager
def beside_libfabric(build: Path, directory: Path) -> Iterator[Scenario]:
    """The speed-up compares sends. Writes and reads are there to be seen beside them."""
    def perftest(operation: str) -> Run:
        def measure(test: str, iterations: int) -> Timing:
            return _timing(test, run_together(directory, pair.on(
                0, "env", "FI_BRAID_DEVICE=soft:lo", "FI_BRAID_KEY_FILE=none",
                build / "bin/braid-run", PAIR, pair.addresses[0],
                *(" ".join(map(str, pinned(rank))) for rank in range(2)),
                *_command(test, "braid_soft0", iterations))))

        return {name: measure(f"{operation}_{test}", iterations)
                for name, (test, iterations) in tests.items()}

    tests = {LATENCY: ("lat:8", 20_000), RATE: ("bw:8", 400_000), BANDWIDTH: (f"bw:{MIB}", 1000)}
    with hosts(directory) as pair:
        libfabric = partial(Launcher(build, pair).direct, BRAID, 200, list(tests))
        yield Scenario("perftest, loopback",
                       [Stack("Verbs send", partial(perftest, "send")),
                        Stack("libfabric send", libfabric, True),
                        Stack("Verbs write", partial(perftest, "write")),
                        Stack("Verbs read", partial(perftest, "read"))], HEADLINE_ROWS)
