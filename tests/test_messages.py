# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Messages behave as libfabric specifies, and as Open MPI needs, on both back ends."""

from harness.promises import LIMITED, each_promise_of, keep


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


@each_promise_of("multi_receive")
def test_multi_receive(backend, promise):
    keep(promise, backend[0])
    assert backend[0].traffic()["receives"] > 0


@each_promise_of("completions")
def test_completions(backend, promise):
    keep(promise, backend[0])
    assert backend[0].traffic()["receives"] > 0


@each_promise_of("endpoints")
def test_endpoints(backend, promise):
    keep(promise, backend[0])


def test_many_endpoints_share_8_mib_of_locked_memory(cluster):
    keep(("endpoints", "many_endpoints_share_a_domain"), cluster[0], prefix=LIMITED)
    assert cluster[0].traffic()["receives"] > 0
