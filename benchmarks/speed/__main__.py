# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Times Braid and its peers in turn, and prints medians, ranges and Braid's gain."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from ..options import positive
from . import pci, plot, soft, tables
from .scene import Failed, Scene

SCENES: dict[str, Callable[[Path, Path], AbstractContextManager[Scene]]] = {
    "loopback": partial(soft.clean, mtu=None),
    "veth-1500": partial(soft.clean, mtu=1500),
    "veth-9000": partial(soft.clean, mtu=9000),
    "loss-loopback": partial(soft.lossy, mtu=None),
    "loss-1500": partial(soft.lossy, mtu=1500),
    "loss-9000": partial(soft.lossy, mtu=9000),
    "libfabric": soft.without_mpi,
    "crowded": soft.crowded,
    "switch": soft.switched,
    "pci": pci.between_guests,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.speed", description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder, after `make speed-programs`")
    parser.add_argument("--only", action="append", choices=SCENES, metavar="SCENE",
                        type=lambda name: name.strip().lower(),
                        help=f"one of {', '.join(SCENES)}; may be repeated")
    parser.add_argument("--trials", type=positive, default=5, help="how many to run (5)")
    options = parser.parse_args()
    build = options.build.resolve()
    if not (build / "benchmarks/speed/over_mpi").exists():
        parser.error(f"{build} has no benchmarks (`make speed-programs` builds them)")

    played = []
    for name in options.only or SCENES:
        try:
            with tempfile.TemporaryDirectory() as folder, \
                    SCENES[name](build, Path(folder)) as scene:
                scene.play(options.trials)
        except (Failed, RuntimeError) as error:
            sys.exit(f"speed: {name}: {error}")
        played.append(scene)
        print(tables.table(scene), flush=True)
    print("Gain is the best peer's time over Braid's. Figures are medians, with the range.")
    if picture := plot.draw(played):
        (build / "speed.svg").write_text(picture)
        print(f"Latency and bandwidth by size: {build / 'speed.svg'}")


if __name__ == "__main__":
    main()
