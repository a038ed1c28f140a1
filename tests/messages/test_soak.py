# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs soak.c, while killing and replacing its ranks and injecting faults."""

import re
import time

import pytest

from harness.shell import shell, until_pinned
from harness.shm import SHM, counters_of
from harness.soak import SLOTS, soak

FAULTS = "drop=1%,dup=0.5%,corrupt=0.2%,reorder=5%"
FAULT_MIXES = ["none", FAULTS, "drop=10%", "reorder=50%,delay=2ms", "dup=20%,corrupt=5%"]
BUFFERED = {"FI_BRAID_BUFFERED_SENDS": "1"}
SEND_THREAD = {"FI_BRAID_WORKERS": "1", "FI_LOG_LEVEL": "info", "FI_LOG_PROV": "braid"}
MAX_GROWTH_KIB = 4096  # a few bytes for each operation


@pytest.mark.fabric(faults=FAULTS, nodes=SLOTS)
def test_short_soak(hosts):
    soak(hosts, seconds=4, interval=2, timeout="3s")


def memory_of(guest):
    """Returns the KiB of unreclaimable slab in the guest, and of heap in all braid-nics."""
    def field(name, text):
        return int(re.search(rf"{name}: +(\d+)", text.expandtabs())[1])

    return {"kernel": field("SUnreclaim", shell(guest, "cat /proc/meminfo")),
            "NICs": sum(field("RssAnon", status) for status in guest.nic_statuses())}


@pytest.mark.long
@pytest.mark.deadline(3600)
@pytest.mark.fabric(faults=FAULTS)
def test_20_minutes_among_guests_and_a_soft_nic_leak_nothing(cluster, hosts):
    """LeakSanitizer checks the process on the soft NIC, and counters check the guests.

    Two ranks share a guest, and so its memory. Run this with --encrypted to add the cipher.
    """
    def disturb(rng):
        guest = rng.choice(cluster)
        guest.fault("link-down")
        time.sleep(rng.random())
        guest.fault("link-up")
        guest.fault(rng.choice(FAULT_MIXES))

    before = [memory_of(guest) for guest in cluster]
    *in_guests, on_soft_nic = soak(
        [cluster[0], *cluster, hosts[0]], seconds=20 * 60, interval=10, timeout="20s",
        disturb=disturb, slot_env=[SHM, SHM, BUFFERED, {**BUFFERED, **SEND_THREAD}])
    for guest, memory_before in zip(cluster, before):
        until_pinned(guest, 0)
        traffic, memory = guest.traffic(), memory_of(guest)
        print(guest.name, dict(traffic), memory_before, memory)
        assert all(memory[holder] - memory_before[holder] < MAX_GROWTH_KIB for holder in memory)
        assert min(traffic[name] for name in ("sends", "reads", "writes", "atomics")) > 0
        assert [traffic[name] for name in ("live_cqs", "live_qps", "live_regions")] == [0, 0, 0]
    # A guest's RMA goes through its PCI NIC, so only messages use shared memory.
    shared = counters_of(*in_guests)
    assert min(shared[name] for name in ("shm_packets_received", "shm_bytes_attached")) > 0
    assert "started a thread to send long bursts" in on_soft_nic.stderr
