# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""MRs that the application registers, and RMA, atomics and counters on them."""

import re

import pytest

from harness.programs import (HARSH, LIMITED, NIC_PER_ENDPOINT, THREAD_DOMAIN, assert_crossed_link,
                              each_case, each_case_of, run_case)

MEMLOCK_CASE = ("pinned_regions", "limit_refuses_a_region_but_no_transfer")

BEHIND_AN_IOMMU = pytest.mark.fabric(nodes=1, nics=2, iommu=True)
WITH_AND_WITHOUT_AN_IOMMU = pytest.mark.parametrize("iommu", [
    pytest.param(True, id="iommu", marks=BEHIND_AN_IOMMU),
    pytest.param(False, id="direct", marks=[NIC_PER_ENDPOINT, pytest.mark.long])])


@NIC_PER_ENDPOINT
@each_case_of("rma")
def test_rma(backend, case):
    run_case(case, backend[0])
    assert assert_crossed_link(backend[0])["writes"] > 0


@each_case_of("rma")
def test_rma_under_thread_domain(hosts, case):
    run_case(case, hosts[0], env=THREAD_DOMAIN)
    assert assert_crossed_link(hosts[0])["writes"] > 0


@NIC_PER_ENDPOINT
@each_case_of("atomics")
def test_atomics(backend, case):
    run_case(case, backend[0])
    assert assert_crossed_link(backend[0])["atomics"] > 0


def test_peers_that_hold_every_buffer_hold_up_no_rma_or_atomic(hosts):
    run_case(("silent_peers", "peers_that_hold_every_buffer_hold_up_no_rma_or_atomic"), hosts[0],
             env={"FI_BRAID_TIMEOUT": "1h"})
    assert hosts[0].traffic()["atomics"] == 1


@NIC_PER_ENDPOINT
@each_case_of("counting")
def test_counting(backend, case):
    run_case(case, backend[0])
    assert assert_crossed_link(backend[0])["bytes_received"] > 0


@pytest.mark.fabric(faults=HARSH)
@each_case([
    ("atomics", "sums_happen_exactly_once"),
    ("counting", "each_access_counts_once_at_both_ends_after_its_bytes"),
    ("counting", "fenced_operations_follow_all_that_came_before"),
    ("rma", "remote_data_comes_once_after_all_the_bytes_and_takes_no_receive"),
])
def test_under_faults(hosts, case):
    run_case(case, hosts[0])
    assert hosts[0].traffic()["packets_resent"] > 0


@each_case_of("pinned_regions", without=[MEMLOCK_CASE[1]])
@WITH_AND_WITHOUT_AN_IOMMU
def test_pinned_regions(cluster, iommu, case):
    run_case(case, cluster[0])
    assert assert_crossed_link(cluster[0])["bytes_received"] > 0


@WITH_AND_WITHOUT_AN_IOMMU
def test_locked_memory_limit_refuses_an_mr_and_names_the_remedy(cluster, iommu):
    (result,) = run_case(MEMLOCK_CASE, cluster[0], prefix=LIMITED)
    assert assert_crossed_link(cluster[0])["bytes_received"] > 0
    assert re.search(r"cannot pin 655\d\d KiB: the locked-memory limit is 8192 KiB.*ulimit -l",
                     result.stderr)


@pytest.mark.long
@BEHIND_AN_IOMMU
@each_case_of("rma")
def test_rma_behind_an_iommu(cluster, case):
    test_rma(cluster, case)
