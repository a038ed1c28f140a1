# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Messages behave as libfabric specifies, and as Open MPI needs, on both back ends."""

from harness.promises import each_promise_of, keep


@each_promise_of("matching")
def test_matching(backend, promise):
    keep(promise, backend[0])
    assert backend[0].traffic()["receives"] > 0


@each_promise_of("transfers")
def test_transfers(backend, promise):
    keep(promise, backend[0])
    assert backend[0].traffic()["receives"] > 0


@each_promise_of("lost_peers")
def test_lost_peers(backend, promise):
    keep(promise, *backend, env={"FI_BRAID_TIMEOUT": "3s"})
    assert backend[0].traffic()["operations_failed"] > 0
