# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Random operations, faults, remapping and kills, against the model in programs/soak.c."""

import random
import re
import struct
import time
from collections import Counter

import pytest

from harness.promises import Play
from harness.shell import shell, until_pinned

SEATS = 4
FIRST_RANK = 16
FAULTS = "drop=1%,dup=0.5%,corrupt=0.2%,reorder=5%"
WEATHERS = ["none", FAULTS, "drop=10%", "reorder=50%,delay=2ms", "dup=20%,corrupt=5%"]
TIME_TO_DRAIN = 120
MOST_GROWTH_KIB = 4096  # a few bytes for each operation


def soak(machines, seconds, lull, timeout, disturb=None):
    """Each machine has a seat. The figures printed are those of the ranks that see the end."""
    chance = random.Random(1)
    play = Play(("soak", "nothing_goes_wrong"), machines[0].folder,
                env={"FI_BRAID_TIMEOUT": timeout}, timeout=seconds + TIME_TO_DRAIN)
    ranks = list(range(FIRST_RANK, FIRST_RANK + SEATS))
    processes = [play.start(rank, machine) for rank, machine in zip(ranks, machines)]
    for rank in ranks:
        play.expect(rank, "target")

    counts = Counter()
    for _ in range(seconds // lull):
        time.sleep(lull)
        play.check()
        if disturb and chance.random() < 0.5:
            disturb(chance)
            continue
        seat = chance.randrange(SEATS)
        play.announce(f"doomed-{ranks[seat]}")
        processes[seat].kill()
        processes[seat].wait()
        ranks[seat] += SEATS
        processes[seat] = play.start(ranks[seat], machines[seat])
        play.expect(ranks[seat], "target")
        counts["kills"] += 1

    play.announce("stop", struct.pack(f"{SEATS}i", *ranks))
    for rank in ranks:
        play.expect(rank, "done")
    for process in processes:
        printed = re.findall(r"^(\w+)=(\d+)$", process.wait().check().stdout, re.MULTILINE)
        counts.update({name: int(value) for name, value in printed})
    print(dict(counts))
    assert min(counts[name] for name in ("kills", "operations", "failures", "remappings")) > 0


@pytest.mark.fabric(faults=FAULTS, nodes=SEATS)
def test_short_soak(hosts):
    soak(hosts, seconds=4, lull=2, timeout="3s")


def memory_of(guest):
    """In KiB."""
    def field(name, text):
        return int(re.search(rf"{name}: +(\d+)", text.expandtabs())[1])

    return {"kernel": field("SUnreclaim", shell(guest, "cat /proc/meminfo")),
            "NICs": sum(field("RssAnon", status) for status in guest.nic_statuses())}


@pytest.mark.long
@pytest.mark.deadline(3600)
@pytest.mark.fabric(faults=FAULTS)
def test_20_minutes_among_guests_and_soft_nics_leak_nothing(cluster, hosts):
    """LeakSanitizer watches the soft NICs' processes, and counters the rest."""
    def disturb(chance):
        guest = chance.choice(cluster)
        guest.fault("link-down")
        time.sleep(chance.random())
        guest.fault("link-up")
        guest.fault(chance.choice(WEATHERS))

    before = [memory_of(guest) for guest in cluster]
    soak([*cluster, *hosts], seconds=20 * 60, lull=10, timeout="20s", disturb=disturb)
    for guest, former in zip(cluster, before):
        until_pinned(guest, 0)
        traffic, memory = guest.traffic(), memory_of(guest)
        print(guest.name, dict(traffic), former, memory)
        assert all(memory[holder] - former[holder] < MOST_GROWTH_KIB for holder in memory)
        assert min(traffic[name] for name in ("sends", "reads", "writes", "atomics")) > 0
        assert [traffic[name] for name in ("live_cqs", "live_qps", "live_regions")] == [0, 0, 0]
