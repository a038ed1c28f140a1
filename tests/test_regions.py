# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Regions that a caller registers, and one-sided access to them."""

import re

import pytest

from harness.promises import each_promise_of, keep

LIMITED = ("prlimit", "--memlock=8388608", "setpriv", "--bounding-set=-ipc_lock")


def keep_one_sided(promise, machine):
    keep(promise, machine)
    assert machine.traffic()["writes"] > 0


@each_promise_of("rma")
def test_rma(backend, promise):
    keep_one_sided(promise, backend[0])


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
