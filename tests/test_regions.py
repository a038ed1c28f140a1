# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Regions that a caller registers, and one-sided access to them."""

import re

import pytest

from harness.promises import HARSH, LIMITED, each_promise_of, keep


def keep_one_sided(promise, machine):
    keep(promise, machine)
    assert machine.traffic()["writes"] > 0


@each_promise_of("rma")
def test_rma(backend, promise):
    keep_one_sided(promise, backend[0])


@each_promise_of("atomics")
def test_atomics(backend, promise):
    keep(promise, backend[0])
    assert backend[0].traffic()["atomics"] > 0


def test_peers_that_hold_every_buffer_hold_up_no_rma_or_atomic(hosts):
    keep(("silent_peers", "peers_that_hold_every_buffer_hold_up_no_rma_or_atomic"), hosts[0],
         env={"FI_BRAID_TIMEOUT": "1h"})
    assert hosts[0].traffic()["atomics"] == 1


@each_promise_of("counting")
def test_counting(backend, promise):
    keep(promise, backend[0])
    assert backend[0].traffic()["bytes_received"] > 0


@pytest.mark.fabric(faults=HARSH)
@pytest.mark.parametrize("promise", [
    ("atomics", "sums_happen_exactly_once"),
    ("counting", "each_access_counts_once_at_both_ends_after_its_bytes"),
    ("counting", "fenced_operations_follow_all_that_came_before"),
    ("rma", "remote_data_comes_once_after_all_the_bytes_and_takes_no_receive"),
], ids=lambda promise: promise[1])
def test_under_faults(hosts, promise):
    keep(promise, hosts[0])
    assert hosts[0].traffic()["packets_resent"] > 0


@pytest.mark.fabric(nodes=1, iommu=True)
@each_promise_of("pinned_regions")
def test_pinned_regions_behind_an_iommu(cluster, promise):
    limited = promise[1].startswith("limit")
    (result,) = keep(promise, cluster[0], prefix=LIMITED if limited else ())
    assert cluster[0].traffic()["bytes_received"] > 0
    if limited:
        assert re.search(r"cannot pin 655\d\d KiB: the locked-memory limit is 8192 KiB.*ulimit -l",
                         result.stderr)


@pytest.mark.long
@pytest.mark.fabric(nodes=1, iommu=True)
@each_promise_of("rma")
def test_rma_behind_an_iommu(cluster, promise):
    keep_one_sided(promise, cluster[0])


@pytest.mark.long
@each_promise_of("pinned_regions")
def test_pinned_regions(cluster, promise):
    test_pinned_regions_behind_an_iommu(cluster, promise)
