# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Real NCCL through aws-ofi-nccl and the libfabric provider, on the soft NIC."""

import re

import pytest

from nccl import jobs

MIB = 1 << 20

pytestmark = pytest.mark.deadline(600)


def test_naming_the_network_makes_a_fall_back_an_error(gpu_plugin):
    network, broken = jobs.libfabric(gpu_plugin), {"FI_BRAID_DEVICE": "soft:absent0"}
    unnamed = [word for word in network if not word.startswith("NCCL_NET=")]
    assert "Using network Socket" in jobs.run_torch(unnamed, 1, env=broken)[0].log
    with pytest.raises(AssertionError, match="absent0"):
        jobs.run_torch(network, 1, env=broken)


@pytest.mark.parametrize("faults", ["none", "drop=1%"])
def test_pytorch(gpu_plugin, over_sockets, faults):
    ranks = jobs.run_torch(jobs.libfabric(gpu_plugin), 2, "collectives", *jobs.TRAINING,
                           env={"FI_BRAID_FAULTS": faults})
    for rank, reference in zip(ranks, over_sockets):
        assert rank.results["collectives"][-1] == 256 * MIB
        for strategy in jobs.TRAINING:
            assert rank.results[strategy] == reference.results[strategy]
        assert re.search(r"NET/OFI Selected provider is braid\b", rank.log, re.IGNORECASE)
        assert re.search(r"via NET/(AWS )?Libfabric/", rank.log)
        assert "via NET/Socket" not in rank.log
        assert rank.traffic["bytes_received"] > 768 * MIB
        assert faults == "none" or rank.traffic["packets_resent"] > 0
