# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Both of the plugin's protocols between guests on the PCI device, with no GPU."""

import re
import shutil

import pytest

from harness.promises import each_promise_of, keep

MIB = 1 << 20

each_protocol = pytest.mark.parametrize("protocol", ["SENDRECV", "RDMA"])


@pytest.fixture
def drive(neuron_plugin, cluster, tmp_path, protocol):
    def run(promise):
        results = keep(promise, *cluster, timeout=200, env={
            "NCCL_PLUGIN": str(shutil.copy(neuron_plugin, tmp_path)),
            "OFI_NCCL_PROTOCOL": protocol})
        for result, guest in zip(results, cluster):
            assert re.search(r"Selected provider is braid\b", result.stdout, re.IGNORECASE)
            assert f"Using transport protocol {protocol}" in result.stdout
            assert guest.traffic()["bytes_received"] > 10 * MIB
            assert (guest.traffic()["writes"] > 0) == (protocol == "RDMA")
        return results
    return run


@each_protocol
@each_promise_of("nccl_plugin")
def test_clean_network(drive, promise):
    drive(promise)


@pytest.mark.fabric(faults="drop=2%,dup=1%,reorder=20%")
@each_protocol
@each_promise_of("nccl_plugin")
def test_loss_and_reordering(drive, promise, cluster):
    drive(promise)
    assert all(guest.traffic()["packets_resent"] > 0 for guest in cluster)


@pytest.mark.fabric(nics=2)
@each_protocol
def test_two_nics_a_node(drive, cluster):
    def received():
        return [int(count) for guest in cluster for count in guest.run(
            "sh", "-c", "cat /sys/class/infiniband/braid?/ports/1/hw_counters/bytes_received"
        ).check().stdout.split()]

    before = received()
    drive(("nccl_plugin", "many_connections_carry_checked_data_both_ways"))
    moved = [after - first for first, after in zip(before, received())]
    assert len(moved) == 4 and min(moved) > 10 * MIB
