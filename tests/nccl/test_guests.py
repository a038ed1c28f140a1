# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""aws-ofi-nccl's SENDRECV and RDMA protocols between guests on the PCI device, with no GPU."""

import re
import shutil

import pytest

from harness.programs import each_case_of, run_case

MIB = 1 << 20

each_protocol = pytest.mark.parametrize("protocol", ["SENDRECV", "RDMA"])


@pytest.fixture
def run_plugin_case(neuron_plugin, cluster, tmp_path, protocol):
    def run(case):
        results = run_case(case, *cluster, timeout=200, env={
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
@each_case_of("nccl_plugin")
def test_clean_network(run_plugin_case, case):
    run_plugin_case(case)


@pytest.mark.fabric(faults="drop=2%,dup=1%,reorder=20%")
@each_protocol
@each_case_of("nccl_plugin")
def test_loss_and_reordering(run_plugin_case, case, cluster):
    run_plugin_case(case)
    assert all(guest.traffic()["packets_resent"] > 0 for guest in cluster)


@pytest.mark.fabric(nics=2)
@each_protocol
def test_two_nics_a_node(run_plugin_case, cluster):
    def received():
        return [int(count) for guest in cluster for count in guest.run(
            "sh", "-c", "cat /sys/class/infiniband/braid?/ports/1/hw_counters/bytes_received"
        ).check().stdout.split()]

    before = received()
    run_plugin_case(("nccl_plugin", "many_connections_carry_checked_data_both_ways"))
    moved = [after - first for first, after in zip(before, received())]
    assert len(moved) == 4 and min(moved) > 10 * MIB
