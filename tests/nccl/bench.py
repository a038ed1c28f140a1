# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`make bench-nccl`: the time of an allreduce over Braid and over NCCL's own sockets.

The only argument, if there is one, is the library of aws-ofi-nccl.
"""

import statistics
import sys
from collections import defaultdict

from nccl import jobs

TRIALS = 3
# Ranks that share a GPU take turns on it, so small buffers would cap every network alike.
LARGE_BUFFERS = {"NCCL_BUFFSIZE": str(64 << 20)}


def compare(title, networks, count, workload, env):
    """Prints the median of the trials for each size, and its ratio to the first network's."""
    times = defaultdict(lambda: defaultdict(list))
    for name, network in [*networks.items()] * TRIALS:
        for size, seconds in jobs.run_torch(network, count, workload, env=env)[0].results[
                workload].items():
            times[int(size)][name].append(seconds)
    print(f"\n| {title}: µs (range), GB/s, speed-up | {' | '.join(networks)} |")
    for size, trials in times.items():
        medians = [statistics.median(each) for each in trials.values()]
        cells = [f"{median * 1e6:,.0f} ({min(each) * 1e6:,.0f}–{max(each) * 1e6:,.0f}), "
                 f"{size / median / 1e9:.2f}, {medians[0] / median:.2f}"
                 for median, each in zip(medians, trials.values())]
        print(f"| {size:,} B | {' | '.join(cells)} |", flush=True)


def main(plugin=None):
    both = {"Sockets": jobs.SOCKETS, "Braid": jobs.braid()}
    compare("2 ranks", {**both, "Tuned sockets": jobs.TUNED_SOCKETS,
                        "Braid, 1% loss": jobs.braid("--faults", "drop=1%"),
                        **({"aws-ofi-nccl": jobs.libfabric(plugin)} if plugin else {})},
            2, "sweep", LARGE_BUFFERS)
    compare("2 ranks, default buffers", both, 2, "sweep", {})
    with jobs.switch() as (address, _):
        compare("4 ranks", {**both, "CollNet": jobs.braid("--switch", address)}, 4, "bulk",
                LARGE_BUFFERS)


if __name__ == "__main__":
    main(*sys.argv[1:])
